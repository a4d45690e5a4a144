// A CUDA stream with its device: checked launches, copies and waits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/exec/detail/cuda/status.cuh"

namespace lockstep::detail {

/// Waits for a stream that holds work which may never end, such as a collective.
class stream_waiter {
 public:
  virtual ~stream_waiter() = default;
  /// Returns once `is_idle()`. Throws instead if that work has failed, or at its deadline.
  virtual void await(const call_info& call, function_ref<bool()> is_idle) = 0;
};

/// It borrows the stream. Every call is made with the stream's device current.
LOCKSTEP_LAZY
class basic_cuda_stream {
 public:
  using waiter_list = std::vector<std::shared_ptr<stream_waiter>>;

  basic_cuda_stream(const call_info& call, cudaStream_t stream) : stream_(stream) {
    // Asking for the device would end a capture. And a capture would only record the memsets with
    // which the executor starts.
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    require_success(call, "query the stream", cudaStreamIsCapturing(stream, &status));
    if (status != cudaStreamCaptureStatusNone) {
      call.refuse("stream", "being captured", "make the executor before the capture begins");
    }
#if CUDART_VERSION >= 12080
    require_success(call, "find the stream's device", cudaStreamGetDevice(stream, &device_));
#else
    require_success(call, "find the current device", cudaGetDevice(&device_));
#endif
  }

  [[nodiscard]] cudaStream_t handle() const noexcept { return stream_; }
  [[nodiscard]] int device() const noexcept { return device_; }

  /// Makes a runtime call. If it fails, the error says "cannot <what>".
  template <class RuntimeCall>
  void run(const call_info& call, const char* what, const RuntimeCall& runtime_call) const {
    const device_guard guard(call, device_);
    require_success(call, what, runtime_call());
  }

  /// Calls a user's code, which expects this stream's device to be current.
  template <class Body>
  void on_own_device(const call_info& call, const Body& body) const {
    const device_guard guard(call, device_);
    body();
  }

  template <class... Parameters>
  void launch(const call_info& call, void (*kernel)(Parameters...), std::int64_t blocks,
              int threads, const std::type_identity_t<Parameters>&... arguments) const {
    void* addresses[] = {static_cast<void*>(const_cast<Parameters*>(&arguments))...};
    launch_erased(call, reinterpret_cast<const void*>(kernel), blocks, threads, addresses);
  }

  void zero(const call_info& call, void* to, std::size_t bytes) const {
    run(call, "zero device memory", [&] { return cudaMemsetAsync(to, 0, bytes, stream_); });
  }

  /// Copies between any two kinds of memory.
  void copy(const call_info& call, void* to, const void* from, std::size_t bytes) const {
    run(call, "copy memory",
        [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_); });
  }

  /// Copies between the host and the device after all earlier work, and waits for the copy.
  void copy_and_wait(const call_info& call, void* to, const void* from, std::size_t bytes) const {
    if (is_capturing(call)) {
      call.refuse("the stream", "being captured",
                  "this call must wait for the device, so make it outside the capture");
    }
    call_waiters(call);
    copy(call, to, from, bytes);
    run(call, "wait for the stream", [&] { return cudaStreamSynchronize(stream_); });
  }

  /// Every later wait of this object and its copies goes through `waiter`, until that throws.
  void add_waiter(const std::shared_ptr<stream_waiter>& waiter) const {
    if (std::count(waiters_->begin(), waiters_->end(), waiter) == 0) waiters_->push_back(waiter);
  }

  [[nodiscard]] const waiter_list& waiters() const noexcept { return *waiters_; }

  [[nodiscard]] bool is_capturing(const call_info& call) const {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    run(call, "query the stream", [&] { return cudaStreamIsCapturing(stream_, &status); });
    return status != cudaStreamCaptureStatusNone;
  }

 private:
  void launch_erased(const call_info& call, const void* kernel, std::int64_t blocks, int threads,
                     void** arguments) const {
    if (blocks == 0) return;
    if (blocks > INT32_MAX) {
      call.refuse_shape("the work", text(blocks, " blocks"), "a launch takes at most", "2^31 - 1",
                        "split the batch");
    }
    run(call, "launch a kernel", [&] {
      return cudaLaunchKernel(kernel, static_cast<unsigned>(blocks), static_cast<unsigned>(threads),
                              arguments, 0, stream_);
    });
  }

  /// A waiter is off the list while it waits, so one that throws stays off.
  void call_waiters(const call_info& call) const {
    for (const std::shared_ptr<stream_waiter>& waiter : waiter_list(*waiters_)) {
      std::erase(*waiters_, waiter);
      const device_guard guard(call, device_);
      waiter->await(call, [&] { return cudaStreamQuery(stream_) != cudaErrorNotReady; });
      waiters_->push_back(waiter);
    }
  }

  std::shared_ptr<waiter_list> waiters_ = std::make_shared<waiter_list>();
  cudaStream_t stream_;
  int device_ = 0;
};
using cuda_stream = basic_cuda_stream<>;

}  // namespace lockstep::detail
