// Zeroed host memory, aligned for every vector unit and collective engine.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "lockstep/core/detail/checked_size.hpp"

namespace lockstep::detail {

/// It owns its block. It has no `std::unique_ptr`, since <memory> is slow to compile.
class aligned_memory {
 public:
  static constexpr std::int64_t alignment = 256;

  aligned_memory() = default;

  /// Throws `shape_error` if the system refuses, since a wild extent is the usual cause.
  aligned_memory(const call_info& call, std::int64_t bytes) : block_(allocate(call, bytes)) {}

  aligned_memory(aligned_memory&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  aligned_memory& operator=(aligned_memory&& other) noexcept {
    std::free(std::exchange(block_, std::exchange(other.block_, nullptr)));
    return *this;
  }
  ~aligned_memory() { std::free(block_); }

  [[nodiscard]] std::byte* data() const noexcept { return next_multiple(block_, alignment); }

 private:
  LOCKSTEP_LAZY
  static void* allocate(const call_info& call, std::int64_t bytes);

  static std::byte* next_multiple(void* block, std::size_t multiple) noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(block);
    return static_cast<std::byte*>(block) + (multiple - address % multiple) % multiple;
  }

  void* block_ = nullptr;
};

}  // namespace lockstep::detail

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/core/detail/aligned_memory_impl.hpp"
#endif
