#pragma once

#include <cstdint>

#include "lockstep/core/detail/access.hpp"
#include "lockstep/core/detail/scalar_checks.hpp"
#include "lockstep/exec/detail/cuda/engine.cuh"

namespace lockstep {

struct cuda_options {
  /// For debugging: every call waits for its kernels, and throws their fault itself.
  flag synchronous = false;
};

/// Runs operations on one CUDA stream, for one host thread at a time. Calls check their arguments,
/// queue their kernels and return; they can be captured in a graph.
///
/// What only a kernel can see, such as an index past a table, never traps. The kernel writes zeros
/// there, and the executor keeps the first such fault for `synchronize` or `reduce_stats` to throw.
/// The stream must outlive the executor's use, and the executor any graph that captured its calls.
class cuda_executor {
 public:
  using space = lockstep::device;

  /// On the stream's device, whichever is current later. Make it outside any capture.
  /// Throws `cuda_error` if there is no GPU.
  explicit cuda_executor(cudaStream_t stream, const cuda_options& options = {},
                         call_site site = call_site::here())
      : internals_({"cuda_executor", site}, stream, options.synchronous) {}

  [[nodiscard]] cudaStream_t stream() const noexcept { return internals_.queue.stream(); }
  [[nodiscard]] int device() const noexcept { return internals_.queue.device(); }

  /// The device memory that local calls may use without allocating. Collectives and linear
  /// log-probs keep more of their own, which only a first call allocates.
  [[nodiscard]] std::int64_t workspace_bytes() const noexcept { return internals_.scratch.bytes(); }

  /// Allocates ahead of the first call: give it the `workspace_bytes()` of an earlier run.
  void reserve(integer bytes, call_site site = call_site::here()) {
    const detail::call_info call{"reserve", site};
    internals_.scratch.reserve(call, detail::require_at_least(call, "bytes", bytes, 0));
  }

  /// Waits for the stream. Then throws the first fault since the last such throw, as the CPU would
  /// have thrown it at its call. The executor and the device stay usable.
  void synchronize(call_site site = call_site::here()) const {
    internals_.faults.throw_first({"synchronize", site});
  }

 private:
  friend struct detail::access;
  detail::cuda_engine internals_;
};

}  // namespace lockstep
