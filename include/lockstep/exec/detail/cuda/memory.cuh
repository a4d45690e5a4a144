// Device memory: allocations that free themselves.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/exec/detail/cuda/stream.cuh"
#include "lockstep/exec/detail/workspace.hpp"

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

/// The `workspace::allocator` of a device. `stream` is a `cuda_stream`.
LOCKSTEP_LAZY
workspace_block* allocate_workspace_block(const call_info& call, const void* stream,
                                          std::int64_t bytes) {
  struct owner : workspace_block {
    explicit owner(device_block given) noexcept : memory(std::move(given)) { data = memory.get(); }
    device_block memory;
  };
  return new owner(allocate_on(call, *static_cast<const cuda_stream*>(stream), bytes));
}

}  // namespace lockstep::detail
