// A stream on its device, and the memory that work on it uses.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/exec/detail/cuda/status.cuh"

namespace lockstep::detail {

/// Guards a stream that holds work which may never end, such as a collective.
class stream_watcher {
 public:
  virtual ~stream_watcher() = default;
  /// Returns once `is_idle()`. Throws instead if that work has failed, or at its deadline.
  virtual void await(const call_info& call, const std::function<bool()>& is_idle) = 0;
};

class cuda_queue {
 public:
  cuda_queue(const call_info& call, cudaStream_t stream) : stream_(stream) {
    // Asking for its device would end a capture, and what the executor zeroes must really be
    // zeroed.
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    require_success(call, "query the stream", cudaStreamIsCapturing(stream, &status));
    if (status != cudaStreamCaptureStatusNone) {
      call.refuse("stream", "being captured", "make the executor before the capture begins");
    }
    require_success(call, "find the stream's device", cudaStreamGetDevice(stream, &device_));
  }

  [[nodiscard]] cudaStream_t stream() const noexcept { return stream_; }
  [[nodiscard]] int device() const noexcept { return device_; }

  /// Checks `attempt()`, a runtime call, made with this queue's device current.
  template <class Attempt>
  void run(const call_info& call, const char* what, const Attempt& attempt) const {
    const device_scope scope(call, device_);
    require_success(call, what, attempt());
  }

  /// For a user's code, which expects this stream's device to be current.
  template <class Body>
  void on_own_device(const call_info& call, const Body& body) const {
    const device_scope scope(call, device_);
    body();
  }

  template <class... Parameters>
  void launch(const call_info& call, void (*kernel)(Parameters...), std::int64_t blocks,
              int threads, const std::type_identity_t<Parameters>&... arguments) const {
    if (blocks == 0) return;
    if (blocks > INT32_MAX) {
      call.refuse_shape("the work", text(blocks, " blocks"), "a launch takes at most", "2^31 - 1",
                        "split the batch");
    }
    void* addresses[] = {static_cast<void*>(const_cast<Parameters*>(&arguments))...};
    run(call, "launch a kernel", [&] {
      return cudaLaunchKernel(kernel, static_cast<unsigned>(blocks), static_cast<unsigned>(threads),
                              addresses, 0, stream_);
    });
  }

  void zero(const call_info& call, void* to, std::size_t bytes) const {
    run(call, "zero device memory", [&] { return cudaMemsetAsync(to, 0, bytes, stream_); });
  }

  /// Between any two kinds of memory.
  void copy(const call_info& call, void* to, const void* from, std::size_t bytes) const {
    run(call, "copy memory",
        [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_); });
  }

  /// For this queue and all its copies, until it has thrown.
  void watch_with(const std::shared_ptr<stream_watcher>& watcher) const {
    if (std::ranges::count(*watchers_, watcher) == 0) watchers_->push_back(watcher);
  }

  [[nodiscard]] bool is_capturing(const call_info& call) const {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    run(call, "query the stream", [&] { return cudaStreamIsCapturing(stream_, &status); });
    return status != cudaStreamCaptureStatusNone;
  }

  /// Copies between the host and the device after all earlier work, and waits for that.
  void transfer(const call_info& call, void* to, const void* from, std::size_t bytes) const {
    if (is_capturing(call)) {
      call.refuse("the stream", "being captured",
                  "this call must wait for the device, so make it outside the capture");
    }
    await_watchers(call);
    copy(call, to, from, bytes);
    run(call, "wait for the stream", [&] { return cudaStreamSynchronize(stream_); });
  }

 private:
  using watcher_list = std::vector<std::shared_ptr<stream_watcher>>;

  void await_watchers(const call_info& call) const {
    for (const std::shared_ptr<stream_watcher>& watcher : watcher_list(*watchers_)) {
      std::erase(*watchers_, watcher);
      const device_scope scope(call, device_);
      watcher->await(call, [&] { return cudaStreamQuery(stream_) != cudaErrorNotReady; });
      watchers_->push_back(watcher);
    }
  }

  std::shared_ptr<watcher_list> watchers_ = std::make_shared<watcher_list>();
  cudaStream_t stream_;
  int device_ = 0;
};

/// Calls `attempt()`, which a graph capture would otherwise forbid although it records nothing.
template <class Attempt>
cudaError_t despite_capture(const Attempt& attempt) noexcept {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  const cudaError_t entered = cudaThreadExchangeStreamCaptureMode(&mode);
  if (entered != cudaSuccess) return entered;
  const cudaError_t outcome = attempt();
  const cudaError_t left = cudaThreadExchangeStreamCaptureMode(&mode);
  return outcome != cudaSuccess ? outcome : left;
}

struct free_on_device {
  /// It fails only once the context is lost, and then there is nothing left to free.
  void operator()(std::byte* block) const noexcept {
    static_cast<void>(despite_capture([&] { return cudaFree(block); }));
  }
};

using device_block = std::unique_ptr<std::byte, free_on_device>;

/// Uninitialised, and aligned to 256 bytes.
inline device_block allocate_on(const call_info& call, const cuda_queue& queue,
                                std::int64_t bytes) {
  void* block = nullptr;
  queue.run(call, text("allocate ", bytes, " bytes").c_str(),
            [&] { return despite_capture([&] { return cudaMalloc(&block, to_size(bytes)); }); });
  return device_block(static_cast<std::byte*>(block));
}

/// Memory that is kept from call to call, so that the steady state allocates nothing.
class device_workspace {
 public:
  explicit device_workspace(cuda_queue queue) noexcept : queue_(std::move(queue)) {}

  /// At least `count` uninitialised elements, and room up to the next multiple of 16 bytes.
  template <class T = std::byte>
  T* reserve(const call_info& call, std::int64_t count) {
    const std::int64_t bytes = checked_multiply(call, count, std::int64_t{sizeof(T)});
    if (bytes > bytes_) {
      // A graph may still use an outgrown block. Doubling keeps them all below the newest in size.
      const std::int64_t grown = std::max(bytes, 2 * bytes_);
      blocks_.push_back(allocate_on(call, queue_, checked_round_up(call, grown, 16)));
      bytes_ = grown;
    }
    return blocks_.empty() ? nullptr : reinterpret_cast<T*>(blocks_.back().get());
  }

  [[nodiscard]] std::int64_t bytes() const noexcept { return bytes_; }

 private:
  cuda_queue queue_;
  std::vector<device_block> blocks_;
  std::int64_t bytes_ = 0;
};

}  // namespace lockstep::detail
