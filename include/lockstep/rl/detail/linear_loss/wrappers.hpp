// The calls of rl/linear_loss.hpp erase the types of `hidden` and the loss, and forward to
// impl.hpp.
#pragma once

#include "lockstep/rl/detail/token_loss/types.hpp"
#include "lockstep/rl/linear_loss.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_ABI {

// `T` is the element type of `hidden`, so that a typed operand compiles only its own kernels.
template <class T, class Exec>
void linear_loss_as(const call_info& call, Exec& exec,
                    const feature_input<typename Exec::space>& hidden,
                    const linear_loss_args<typename Exec::space>& args,
                    const any_loss<typename Exec::space>& loss);

template <class Exec, class Hidden>
void run_linear_loss(const call_info& call, Exec& exec, Hidden&& hidden,
                     const linear_loss_args<typename Exec::space>& args,
                     const any_loss<typename Exec::space>& loss) {
  const feature_input<typename Exec::space> erased(static_cast<Hidden&&>(hidden));
  detail::visit_operand_type(hidden, erased.values.type(), [&]<class T>(T) {
    detail::linear_loss_as<T>(call, exec, erased, args, loss);
  });
}

}  // namespace detail::inline LOCKSTEP_ABI

inline namespace LOCKSTEP_ABI {

template <executor Exec, class Hidden>
void linear_loss(Exec& exec, Hidden&& hidden, const linear_loss_args<typename Exec::space>& args,
                 const policy_loss_args<typename Exec::space>& loss, call_site site) {
  detail::run_linear_loss({"linear_loss", site}, exec, static_cast<Hidden&&>(hidden), args,
                          {&loss});
}

}  // namespace LOCKSTEP_ABI

inline namespace LOCKSTEP_BUILD {

template <executor Exec, class Hidden, class Loss>
void linear_loss(Exec& exec, Hidden&& hidden, const linear_loss_args<typename Exec::space>& args,
                 const Loss& function, const custom_loss_args<typename Exec::space>& loss,
                 call_site site) {
  const detail::call_info call{"linear_loss", site};
  detail::with_any_loss(call, exec, function, loss, [&](const auto& erased) {
    detail::run_linear_loss(call, exec, static_cast<Hidden&&>(hidden), args, erased);
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
