#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "lockstep/core/detail/checked_size.hpp"

namespace lockstep::detail {

/// Zeroed host memory, aligned for every vector unit and collective engine.
class aligned_memory {
 public:
  static constexpr std::int64_t alignment = 256;

  aligned_memory() = default;

  /// Throws `shape_error` if the system refuses, since a wild extent is the usual cause.
  aligned_memory(const call_info& call, std::int64_t bytes) {
    if (bytes == 0) return;
    // calloc leaves large blocks untouched, so pages that are never written cost nothing.
    block_.reset(std::calloc(to_size(checked_add(call, bytes, alignment)), 1));
    if (!block_) {
      call.refuse_shape("the allocation", text(bytes, " bytes"), "must be",
                        "within the memory available", "check the extents, or use smaller batches");
    }
    prefer_huge_pages(bytes);
  }

  [[nodiscard]] std::byte* data() const noexcept { return next_multiple(alignment); }

 private:
  struct release {
    void operator()(void* block) const noexcept { std::free(block); }
  };

  [[nodiscard]] std::byte* next_multiple(std::size_t multiple) const noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(block_.get());
    return static_cast<std::byte*>(block_.get()) + (multiple - address % multiple) % multiple;
  }

  /// A hint only: it spares large tensors most of their page faults and TLB misses.
  void prefer_huge_pages(std::int64_t bytes) const noexcept {
    constexpr std::int64_t huge_page = std::int64_t{2} << 20;
    if (bytes < 4 * huge_page) return;
    ::madvise(next_multiple(huge_page), to_size((bytes / huge_page - 1) * huge_page),
              MADV_HUGEPAGE);
  }

  std::unique_ptr<void, release> block_;
};

}  // namespace lockstep::detail
