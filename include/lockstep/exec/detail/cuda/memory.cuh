// Device memory: owned blocks, and workspaces that are kept between calls.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/exec/detail/cuda/stream.cuh"

namespace lockstep::detail {

struct free_on_device {
  /// `cudaFree` fails only once the context is lost, and then there is nothing left to free.
  void operator()(std::byte* block) const noexcept {
    static_cast<void>(with_relaxed_capture([&] { return cudaFree(block); }));
  }
};

using device_block = std::unique_ptr<std::byte, free_on_device>;

/// The block is uninitialised, and aligned to 256 bytes.
LOCKSTEP_LAZY
device_block allocate_on(const call_info& call, const cuda_stream& stream, std::int64_t bytes) {
  void* block = nullptr;
  stream.run(call, text("allocate ", bytes, " bytes").c_str(), [&] {
    return with_relaxed_capture([&] { return cudaMalloc(&block, to_size(bytes)); });
  });
  return device_block(static_cast<std::byte*>(block));
}

/// Memory that is kept from call to call, so that the steady state allocates nothing.
LOCKSTEP_LAZY
class basic_device_workspace {
 public:
  explicit basic_device_workspace(cuda_stream stream) noexcept : stream_(std::move(stream)) {}

  /// At least `count` uninitialised elements, padded to a multiple of 16 bytes.
  template <class T = std::byte>
  T* reserve(const call_info& call, std::int64_t count) {
    const std::int64_t bytes = checked_multiply(call, count, std::int64_t{sizeof(T)});
    if (bytes > bytes_) grow(call, bytes);
    return blocks_.empty() ? nullptr : reinterpret_cast<T*>(blocks_.back().get());
  }

  [[nodiscard]] std::int64_t bytes() const noexcept { return bytes_; }

 private:
  /// A graph may still use an outgrown block, so all are kept. Doubling keeps their total below the
  /// newest block's size.
  void grow(const call_info& call, std::int64_t bytes) {
    const std::int64_t grown = std::max(bytes, 2 * bytes_);
    blocks_.push_back(allocate_on(call, stream_, checked_round_up(call, grown, 16)));
    bytes_ = grown;
  }

  cuda_stream stream_;
  std::vector<device_block> blocks_;
  std::int64_t bytes_ = 0;
};
using device_workspace = basic_device_workspace<>;

}  // namespace lockstep::detail
