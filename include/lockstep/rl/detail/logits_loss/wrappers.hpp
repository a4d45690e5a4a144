// The calls of rl/logits_loss.hpp erase the types of `logits` and the loss, and forward to
// impl.hpp.
#pragma once

#include "lockstep/rl/detail/token_loss/types.hpp"
#include "lockstep/rl/logits_loss.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_ABI {

// `T` is the element type of `logits`, so that a typed operand compiles only its own kernels.
template <class T, class Exec>
void logits_loss_as(const call_info& call, Exec& exec,
                    const logits_input<typename Exec::space>& logits,
                    const logits_loss_args<typename Exec::space>& args,
                    const any_loss<typename Exec::space>& loss);

template <class Exec, class Logits>
void run_logits_loss(const call_info& call, Exec& exec, Logits&& logits,
                     const logits_loss_args<typename Exec::space>& args,
                     const any_loss<typename Exec::space>& loss) {
  const logits_input<typename Exec::space> erased(static_cast<Logits&&>(logits));
  detail::visit_operand_type(logits, erased.values.type(), [&]<class T>(T) {
    detail::logits_loss_as<T>(call, exec, erased, args, loss);
  });
}

}  // namespace detail::inline LOCKSTEP_ABI

inline namespace LOCKSTEP_ABI {

template <executor Exec, class Logits>
void logits_loss(Exec& exec, Logits&& logits, const logits_loss_args<typename Exec::space>& args,
                 const policy_loss_args<typename Exec::space>& loss, call_site site) {
  detail::run_logits_loss({"logits_loss", site}, exec, static_cast<Logits&&>(logits), args,
                          {&loss});
}

}  // namespace LOCKSTEP_ABI

inline namespace LOCKSTEP_BUILD {

template <executor Exec, class Logits, class Loss>
void logits_loss(Exec& exec, Logits&& logits, const logits_loss_args<typename Exec::space>& args,
                 const Loss& function, const custom_loss_args<typename Exec::space>& loss,
                 call_site site) {
  const detail::call_info call{"logits_loss", site};
  detail::with_any_loss(call, exec, function, loss, [&](const auto& erased) {
    detail::run_logits_loss(call, exec, static_cast<Logits&&>(logits), args, erased);
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
