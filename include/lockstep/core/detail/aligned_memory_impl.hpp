// The definitions of core/detail/aligned_memory.hpp.
#pragma once

#include <sys/mman.h>

#include "lockstep/core/detail/aligned_memory.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_DEFINITION
void* aligned_memory::allocate(const call_info& call, std::int64_t bytes) {
  if (bytes == 0) return nullptr;
  // calloc leaves large blocks untouched, so pages that are never written cost nothing.
  void* const block = std::calloc(to_size(checked_add(call, bytes, alignment)), 1);
  if (block == nullptr) {
    call.refuse_shape("the allocation", text(bytes, " bytes"), "must be",
                      "within the memory available", "check the extents, or use smaller batches");
  }
  // A hint only: huge pages spare large tensors most of their page faults and TLB misses.
  constexpr std::int64_t huge_page = std::int64_t{2} << 20;
  if (bytes >= 4 * huge_page) {
    ::madvise(next_multiple(block, huge_page), to_size((bytes / huge_page - 1) * huge_page),
              MADV_HUGEPAGE);
  }
  return block;
}

}  // namespace lockstep::detail
