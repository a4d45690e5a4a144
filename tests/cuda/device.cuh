// Plain device memory and streams, for the tests of what only a device has.
#pragma once

#include <algorithm>
#include <cstddef>
#include <lockstep/cuda.cuh>
#include <lockstep/exec/detail/cuda/engine.cuh>
#include <memory>
#include <type_traits>
#include <vector>

#include "support/arrays.hpp"

#define CUDA_OK(...) EXPECT((__VA_ARGS__) == cudaSuccess)

inline constexpr ls::dtype real_types[] = {ls::dtype::f32, ls::dtype::bf16, ls::dtype::f16};

/// A stream that waits for no other, so that work on a wrong stream shows.
struct own_stream {
  own_stream() { CUDA_OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)); }
  own_stream(const own_stream&) = delete;
  own_stream& operator=(const own_stream&) = delete;
  ~own_stream() { cudaStreamDestroy(stream); }

  cudaStream_t stream = nullptr;
};

struct gpu : own_stream {
  ls::cuda_executor exec{stream};
};

/// An array that ends exactly where its allocation does, `offset` elements after its start.
/// It converts to any field. All bytes that were not given are 0x7f, a huge number in every type.
class on_device : public ls::any_rows {
 public:
  on_device(ls::dtype type, const shape& extents, const numbers& given = {}, int64_t offset = 0,
            const shape& strides = {}) {
    int64_t reach = 1;
    for (std::size_t i = 0; i < extents.size(); ++i) {
      reach = strides.empty() ? reach * extents[i] : reach + (extents[i] - 1) * strides[i];
    }
    void* block = nullptr;
    CUDA_OK(cudaMalloc(&block, bytes_in(offset + reach, type)));
    block_.reset(static_cast<std::byte*>(block));
    // Strided arrays are huge here, and their gaps are left untouched.
    CUDA_OK(cudaMemset(block, 0x7f, bytes_in(offset + (strides.empty() ? reach : 0), type)));
    CUDA_OK(cudaDeviceSynchronize());
    values = ls::any_view({block_.get() + bytes_in(offset, type), type, extents, strides,
                           ls::memory_space::device, true});
    if (!given.empty()) write(given);
  }

  /// Both wait for the device, and need a last axis with no gaps.
  void write(const numbers& given) const {
    transfer(stored(values.type(), {values.size()}, given), cudaMemcpyHostToDevice);
  }
  [[nodiscard]] numbers read() const {
    const stored copy(values.type(), {values.size()});
    transfer(copy, cudaMemcpyDeviceToHost);
    return copy.read();
  }

  [[nodiscard]] bool start_is_untouched() const {
    std::vector<unsigned char> start(
        ls::detail::to_size(ls::detail::bytes_of(values) - block_.get()));
    CUDA_OK(cudaMemcpy(start.data(), block_.get(), start.size(), cudaMemcpyDefault));
    return std::ranges::count(start, 0x7f) == std::ssize(start);
  }

 private:
  static std::size_t bytes_in(int64_t count, ls::dtype type) {
    return ls::detail::to_size(count * size_of(type));
  }

  void transfer(const stored& dense, cudaMemcpyKind way) const {
    CUDA_OK(cudaDeviceSynchronize());
    std::byte* theirs = ls::detail::bytes_of(dense.any());
    ls::detail::for_each_run(values, [&](int64_t offset, int64_t count, int64_t /*stride*/) {
      std::byte* const ours = ls::detail::bytes_of(values) + bytes_in(offset, values.type());
      const bool up = way == cudaMemcpyHostToDevice;
      CUDA_OK(cudaMemcpy(up ? ours : theirs, up ? theirs : ours, bytes_in(count, values.type()),
                         cudaMemcpyDefault));
      theirs += bytes_in(count, values.type());
    });
    CUDA_OK(cudaDeviceSynchronize());
  }

  ls::detail::device_block block_;
};

/// What `body` queues on `stream`, captured in the strictest mode.
class graph {
 public:
  template <class Body>
  graph(cudaStream_t stream, const Body& body) : stream_(stream) {
    CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    body();
    CUDA_OK(cudaStreamEndCapture(stream, &graph_));
    CUDA_OK(cudaGraphInstantiate(&ready_, graph_, 0));
  }
  graph(const graph&) = delete;
  graph& operator=(const graph&) = delete;
  ~graph() {
    cudaGraphExecDestroy(ready_);
    cudaGraphDestroy(graph_);
  }

  void replay() const { CUDA_OK(cudaGraphLaunch(ready_, stream_)); }

  [[nodiscard]] std::size_t nodes() const {
    std::size_t count = 0;
    CUDA_OK(cudaGraphGetNodes(graph_, nullptr, &count));
    return count;
  }

 private:
  cudaStream_t stream_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t ready_ = nullptr;
};
