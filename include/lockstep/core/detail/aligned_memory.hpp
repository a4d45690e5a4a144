// Zeroed host memory, aligned for every vector unit and collective engine.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/core/detail/unique_pointer.hpp"

namespace lockstep::detail {

class aligned_memory {
 public:
  static constexpr std::int64_t alignment = 256;

  aligned_memory() = default;

  /// Throws `shape_error` if the system refuses, since a wild extent is the usual cause.
  aligned_memory(const call_info& call, std::int64_t bytes) : block_(allocate(call, bytes)) {}

  [[nodiscard]] std::byte* data() const noexcept { return next_multiple(block_.get(), alignment); }

 private:
  struct release {
    void operator()(void* block) const noexcept { std::free(block); }
  };

  LOCKSTEP_LAZY
  static void* allocate(const call_info& call, std::int64_t bytes);

  static std::byte* next_multiple(void* block, std::size_t multiple) noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(block);
    return static_cast<std::byte*>(block) + (multiple - address % multiple) % multiple;
  }

  unique_pointer<void, release> block_;
};

}  // namespace lockstep::detail

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/core/detail/aligned_memory_impl.hpp"
#endif
