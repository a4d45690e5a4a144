// What CUDA kernels run on: a stream, a workspace and a fault record.
#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include "lockstep/exec/cuda/tallies.cuh"
#include "lockstep/tensor/field.hpp"

namespace lockstep::detail {

class cuda_engine {
 public:
  cuda_engine(const context& call, cudaStream_t stream, bool is_synchronous)
      : queue(call, stream),
        scratch(queue),
        staging(queue),
        held(queue),
        wire(queue),
        faults(call, queue),
        tallies_(std::make_shared<tally_pool>(call, queue)),
        is_synchronous_(is_synchronous) {
    queue.run(call, "query the device", [&] {
      return cudaDeviceGetAttribute(&processors_, cudaDevAttrMultiProcessorCount, queue.device());
    });
    const std::int64_t bytes = spare_bytes + filling_blocks() * std::int64_t{sizeof(int)};
    fixed_ = allocate_on(call, queue, bytes);
    queue.zero(call, fixed_.get(), to_size(bytes));
  }

  [[nodiscard]] memory_probe probe() const noexcept { return {require_on_device, queue.device()}; }
  [[nodiscard]] const void* identity() const noexcept { return tallies_.get(); }
  [[nodiscard]] std::shared_ptr<device_tally> new_tally(const context& call, tally_layout layout) {
    return tallies_->take(call, layout);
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
  void launch(const context& call, Kernel* kernel, std::int64_t blocks, int threads,
              const Arguments&... arguments) {
    faults.count_launch();
    queue.launch(call, kernel, blocks, threads, arguments...);
  }

  /// After an operation's last launch.
  void conclude(const context& call) const {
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

  std::shared_ptr<tally_pool> tallies_;
  device_block fixed_;
  int processors_ = 0;
  bool is_synchronous_;
};

/// Makes a kernel's caller a template, so that the kernel is compiled only where it is used.
template <class Engine>
concept on_cuda = std::is_same_v<Engine, cuda_engine>;

}  // namespace lockstep::detail
