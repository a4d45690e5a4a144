// The state of a `cuda_executor`: its stream, workspaces, accumulators and fault record.
#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include "lockstep/exec/detail/cuda/accumulators.cuh"
#include "lockstep/exec/detail/cuda/tuning.cuh"
#include "lockstep/tensor/detail/field.hpp"

namespace lockstep::detail {

class cuda_engine {
 public:
  LOCKSTEP_LAZY
  cuda_engine(const call_info& call, cudaStream_t handle, bool is_synchronous)
      : stream(call, handle),
        workspace(allocate_workspace_block<>, &stream, /*keeps_addresses=*/true),
        faults(call, stream),
        accumulators_(std::make_shared<accumulator_pool>(call, stream)),
        is_synchronous_(is_synchronous) {
    const auto query = [&](cudaDeviceAttr attribute) {
      int value = 0;
      stream.run(call, "query the device",
                 [&] { return cudaDeviceGetAttribute(&value, attribute, stream.device()); });
      return value;
    };
    sm_count_ = query(cudaDevAttrMultiProcessorCount);
    tuning_ = tuning_for(10 * query(cudaDevAttrComputeCapabilityMajor) +
                         query(cudaDevAttrComputeCapabilityMinor));
    const std::int64_t bytes = spare_bytes + blocks_to_fill_gpu() * std::int64_t{sizeof(int)};
    fixed_ = allocate_on(call, stream, bytes);
    stream.zero(call, fixed_.get(), to_size(bytes));
  }

  cuda_engine(const cuda_engine&) = delete;
  cuda_engine& operator=(const cuda_engine&) = delete;

  LOCKSTEP_LAZY
  [[nodiscard]] memory_probe probe() const noexcept {
    if (is_being_captured(stream.handle()))
      return {require_on_device_or_in_graph<>, stream.device()};
    return {require_on_device<>, stream.device()};
  }

  /// Tells the accumulators of one executor from those of another.
  [[nodiscard]] const void* identity() const noexcept { return accumulators_.get(); }

  LOCKSTEP_LAZY
  [[nodiscard]] std::shared_ptr<device_accumulator> new_accumulator(const call_info& call,
                                                                    accumulator_layout layout) {
    return accumulators_->take(call, layout);
  }

  /// How many blocks of `block_threads` fill the device.
  [[nodiscard]] std::int64_t blocks_to_fill_gpu() const noexcept {
    return std::int64_t{tuning_.threads_per_sm / block_threads} * sm_count_;
  }

  /// How many of a launch's `tiles` each warp should take.
  [[nodiscard]] int tiles_per_warp(std::int64_t tiles) const noexcept {
    const std::int64_t warps = blocks_to_fill_gpu() * block_warps * tuning_.least_waves;
    return static_cast<int>(
        clamp_between<std::int64_t>(tiles / warps, 1, tuning_.most_tiles_per_warp));
  }

  /// `blocks_to_fill_gpu()` counters, with which the blocks of a kernel find the last of them to
  /// finish. They are 0 before and after each kernel.
  [[nodiscard]] int* arrival_counters() const noexcept {
    return reinterpret_cast<int*>(fixed_.get() + spare_bytes);
  }

  /// Device memory for one small result that a kernel passes to the next.
  template <class T>
  [[nodiscard]] T* spare() const noexcept {
    static_assert(sizeof(T) <= spare_bytes);
    return reinterpret_cast<T*>(fixed_.get());
  }

  template <class Kernel, class... Arguments>
  void launch(const call_info& call, Kernel* kernel, std::int64_t blocks, int threads,
              const Arguments&... arguments) {
    faults.count_launch();
    stream.launch(call, kernel, blocks, threads, arguments...);
  }

  /// An operation calls it after its last launch.
  LOCKSTEP_LAZY
  void conclude(const call_info& call) const {
    if (is_synchronous_) faults.throw_first(call);
  }

  cuda_stream stream;
  detail::workspace workspace;
  fault_log faults;

 private:
  static constexpr std::int64_t spare_bytes = 64;

  std::shared_ptr<accumulator_pool> accumulators_;
  device_block fixed_;
  int sm_count_ = 0;
  architecture_tuning tuning_ = {};
  bool is_synchronous_;
};

/// Makes a kernel's caller a template, so that the kernel is compiled only where it is used.
template <class Engine>
concept on_cuda = std::is_same_v<Engine, cuda_engine>;

}  // namespace lockstep::detail
