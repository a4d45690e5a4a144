// The calls of rl/sharded_logprobs.hpp erase the type of `logits`, and forward to impl.hpp.
#pragma once

#include "lockstep/rl/sharded_logprobs.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_ABI {

// `T` is the element type of `logits`, so that a typed operand compiles only its own kernels.

template <class T, class Exec>
void sharded_logprobs_as(Exec& exec, const logits_input<typename Exec::space>& logits,
                         const sharded_logprobs_args<typename Exec::space>& args, call_site site);

template <class T, class Exec>
void sharded_logprobs_grad_as(Exec& exec, const logits_input<typename Exec::space>& logits,
                              const sharded_logprobs_grad_args<typename Exec::space>& args,
                              call_site site);

}  // namespace detail::inline LOCKSTEP_ABI

inline namespace LOCKSTEP_ABI {

template <executor Exec, class Logits>
void sharded_logprobs(Exec& exec, Logits&& logits,
                      const sharded_logprobs_args<typename Exec::space>& args, call_site site) {
  const logits_input<typename Exec::space> erased(static_cast<Logits&&>(logits));
  detail::visit_operand_type(logits, erased.values.type(), [&]<class T>(T) {
    detail::sharded_logprobs_as<T>(exec, erased, args, site);
  });
}

template <executor Exec, class Logits>
void sharded_logprobs_grad(Exec& exec, Logits&& logits,
                           const sharded_logprobs_grad_args<typename Exec::space>& args,
                           call_site site) {
  const logits_input<typename Exec::space> erased(static_cast<Logits&&>(logits));
  detail::visit_operand_type(logits, erased.values.type(), [&]<class T>(T) {
    detail::sharded_logprobs_grad_as<T>(exec, erased, args, site);
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
