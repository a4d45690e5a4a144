// The calls of rl/linear_logprobs.hpp erase the type of `hidden`, and forward to impl.hpp.
#pragma once

#include "lockstep/rl/linear_logprobs.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_ABI {

// `T` is the element type of `hidden`, so that a typed operand compiles only its own kernels.

template <class T, class Exec>
void linear_logprobs_as(Exec& exec, const feature_input<typename Exec::space>& hidden,
                        const linear_logprobs_args<typename Exec::space>& args, call_site site);

template <class T, class Exec>
void linear_logprobs_grad_as(Exec& exec, const feature_input<typename Exec::space>& hidden,
                             const linear_logprobs_grad_args<typename Exec::space>& args,
                             call_site site);

}  // namespace detail::inline LOCKSTEP_ABI

inline namespace LOCKSTEP_ABI {

template <executor Exec, class Hidden>
void linear_logprobs(Exec& exec, Hidden&& hidden,
                     const linear_logprobs_args<typename Exec::space>& args, call_site site) {
  const feature_input<typename Exec::space> erased(static_cast<Hidden&&>(hidden));
  detail::visit_operand_type(hidden, erased.values.type(), [&]<class T>(T) {
    detail::linear_logprobs_as<T>(exec, erased, args, site);
  });
}

template <executor Exec, class Hidden>
void linear_logprobs_grad(Exec& exec, Hidden&& hidden,
                          const linear_logprobs_grad_args<typename Exec::space>& args,
                          call_site site) {
  const feature_input<typename Exec::space> erased(static_cast<Hidden&&>(hidden));
  detail::visit_operand_type(hidden, erased.values.type(), [&]<class T>(T) {
    detail::linear_logprobs_grad_as<T>(exec, erased, args, site);
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
