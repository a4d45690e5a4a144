// The norm of a whole model's gradient, sharded or replicated, and clipping by it.
#pragma once

#include <string_view>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/coalesced_plan.hpp"
#include "lockstep/tensor/operands.hpp"
#include "lockstep/tensor/tensor_list.hpp"

namespace lockstep {

/// Tensors are f32, bf16, f16 or f64. One that is listed twice counts once.
struct gradient_norm_args {
  /// This rank's own part of the model, as under ZeRO or tensor parallelism. The lists may differ.
  tensor_list sharded = {};
  /// What every rank holds alike, as after an all-reduce. It counts once. If the ranks' norms of
  /// it differ by more than 1%, the largest counts, with a warning.
  tensor_list replicated = {};
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
  /// This rank's copies of what another rank lists as `sharded`, such as a weight that two pipeline
  /// stages share. They are clipped, but add nothing to a finite norm.
  tensor_list uncounted = {};
};

inline namespace LOCKSTEP_ABI {

/// The Euclidean norm over all ranks' sharded tensors and one copy of the replicated ones, with the
/// same bits on every rank. It is not finite if an element on any rank is not.
template <executor Exec>
[[nodiscard]] double gradient_norm(Exec& exec, communicator& comm, const gradient_norm_args& args,
                                   call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

struct clip_gradient_norm_args {
  tensor_list sharded = {};  ///< As in `gradient_norm_args`.
  tensor_list replicated = {};
  real max_norm;
  std::string_view label = {};
  tensor_list uncounted = {};
};

inline namespace LOCKSTEP_ABI {

/// Scales all the tensors by `max_norm / norm` if the norm is above `max_norm`, and returns the
/// norm from before. If that is not finite, nothing changes, and every rank can skip the step.
template <executor Exec>
double clip_gradient_norm(Exec& exec, communicator& comm, const clip_gradient_norm_args& args,
                          call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct clip_gradients_args {
  tensor_list sharded = {};  ///< As in `gradient_norm_args`.
  tensor_list replicated = {};
  real max_norm;
  /// One f32 or f64, which gets the norm from before. As f32, a norm past its range is infinity.
  any_output<Space> norm;
  std::string_view label = {};
  tensor_list uncounted = {};
};

inline namespace LOCKSTEP_ABI {

/// `clip_gradient_norm` with the same bits, but the norm stays in the executor's memory. Alone or
/// over NCCL it does not wait for a device, and can be captured in a graph. The host never sees the
/// norms, so it gives no warning of unequal replicas. `norm` may not overlap a gradient.
template <executor Exec>
void clip_gradients(Exec& exec, communicator& comm,
                    const clip_gradients_args<typename Exec::space>& args,
                    call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/norm/impl.hpp"
#endif
