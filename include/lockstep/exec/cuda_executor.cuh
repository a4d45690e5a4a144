// The executor that runs operations on a CUDA stream.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

#include "lockstep/core/scalar.hpp"
#include "lockstep/exec/cuda_error.cuh"
#include "lockstep/exec/detail/cuda/types.cuh"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

struct cuda_options {
  /// For debugging: every call waits for its kernels, and throws their fault itself. Collectives
  /// and clipping, which meet no such fault, may still leave work on the stream.
  flag synchronous = false;
};

/// Runs operations on one CUDA stream, for one host thread at a time. Calls check their arguments,
/// enqueue their kernels and return; they can be captured in a graph.
///
/// What only a kernel can see, such as an index past a table, never traps. The kernel writes zeros
/// there, and the executor keeps the first such fault for `synchronize` or `reduce_stats` to throw.
/// The stream must outlive the executor's use, and the executor any graph that captured its calls.
class cuda_executor {
 public:
  using space = lockstep::device;

  /// Runs on the stream's device, whichever is current later. Before CUDA 12.8, that device must be
  /// current now. Make the executor outside any capture. Throws `cuda_error` if there is no GPU.
  LOCKSTEP_LAZY
  explicit cuda_executor(cudaStream_t stream, const cuda_options& options = {},
                         call_site site = call_site::here())
      : owner_(detail::make_cuda_engine(stream, options.synchronous, site)),
        internals_(&owner_->engine()),
        stream_(stream),
        device_(owner_->device()) {}

  [[nodiscard]] cudaStream_t stream() const noexcept { return stream_; }
  [[nodiscard]] int device() const noexcept { return device_; }

  /// The most temporary device memory that a call has needed, or that was reserved.
  [[nodiscard]] std::int64_t workspace_bytes() const noexcept {
    return owner_ ? owner_->workspace_bytes() : 0;
  }

  /// Allocates ahead of the first call: give it the `workspace_bytes()` of an earlier run.
  void reserve(integer bytes, call_site site = call_site::here()) { owner_->reserve(bytes, site); }

  /// Waits for the stream. Then throws the first fault since the last such throw, as the CPU would
  /// have thrown it at its call. The executor and the device stay usable.
  void synchronize(call_site site = call_site::here()) const { owner_->synchronize(site); }

 private:
  friend struct detail::access;

  std::unique_ptr<detail::cuda_engine_owner> owner_;
  detail::cuda_engine* internals_;
  cudaStream_t stream_;
  int device_;
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/exec/detail/cuda/impl.cuh"
#endif
