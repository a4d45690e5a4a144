// What CUDA kernels run on: a stream, a workspace and a fault record.
#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include "lockstep/exec/detail/cuda/accumulators.cuh"
#include "lockstep/tensor/operands.hpp"

namespace lockstep::detail {

class cuda_engine {
 public:
  cuda_engine(const call_info& call, cudaStream_t stream, bool is_synchronous)
      : queue(call, stream),
        scratch(queue),
        staging(queue),
        held(queue),
        wire(queue),
        faults(call, queue),
        accumulators_(std::make_shared<accumulator_pool>(call, queue)),
        is_synchronous_(is_synchronous) {
    queue.run(call, "query the device", [&] {
      return cudaDeviceGetAttribute(&processors_, cudaDevAttrMultiProcessorCount, queue.device());
    });
    const std::int64_t bytes = spare_bytes + filling_blocks() * std::int64_t{sizeof(int)};
    fixed_ = allocate_on(call, queue, bytes);
    queue.zero(call, fixed_.get(), to_size(bytes));
  }

  [[nodiscard]] memory_probe probe() const noexcept { return {require_on_device, queue.device()}; }
  [[nodiscard]] const void* identity() const noexcept { return accumulators_.get(); }
  [[nodiscard]] std::shared_ptr<device_accumulator> new_accumulator(const call_info& call,
                                                                    accumulator_layout layout) {
    return accumulators_->take(call, layout);
  }

  /// How many blocks of 128 threads fill the device.
  [[nodiscard]] std::int64_t filling_blocks() const noexcept { return 16 * processors_; }

  /// `filling_blocks()` counters. A kernel finds them 0 and leaves them so.
  [[nodiscard]] int* tickets() const noexcept {
    return reinterpret_cast<int*>(fixed_.get() + spare_bytes);
  }

  /// Room for one small result that a call's kernels pass on.
  template <class T>
  [[nodiscard]] T* spare() const noexcept {
    static_assert(sizeof(T) <= spare_bytes);
    return reinterpret_cast<T*>(fixed_.get());
  }

  template <class Kernel, class... Arguments>
  void launch(const call_info& call, Kernel* kernel, std::int64_t blocks, int threads,
              const Arguments&... arguments) {
    faults.count_launch();
    queue.launch(call, kernel, blocks, threads, arguments...);
  }

  /// After an operation's last launch.
  void conclude(const call_info& call) const {
    if (is_synchronous_) faults.throw_first(call);
  }

  cuda_queue queue;
  device_workspace scratch;  ///< For one operation's kernels.
  device_workspace staging;  ///< For what a collective keeps across operations.
  device_workspace held;     ///< For what a call keeps while it runs others.
  device_workspace wire;     ///< For what a transport cannot take where it lies.
  fault_log faults;

 private:
  static constexpr std::int64_t spare_bytes = 64;

  std::shared_ptr<accumulator_pool> accumulators_;
  device_block fixed_;
  int processors_ = 0;
  bool is_synchronous_;
};

/// Makes a kernel's caller a template, so that the kernel is compiled only where it is used.
template <class Engine>
concept on_cuda = std::is_same_v<Engine, cuda_engine>;

}  // namespace lockstep::detail
