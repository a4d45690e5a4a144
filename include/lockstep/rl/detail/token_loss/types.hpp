// The loss of `logits_loss` and `linear_loss` without its type, so that they are compiled once for
// all losses.
#pragma once

#include "lockstep/core/error.hpp"
#include "lockstep/rl/policy_loss.hpp"

namespace lockstep {

template <class Space>
struct custom_loss_args;

namespace detail {

struct custom_kernels;

/// Either `policy` is set, or the other two are.
template <class Space>
struct any_loss {
  const policy_loss_args<Space>* policy = nullptr;
  const custom_loss_args<Space>* custom = nullptr;
  const custom_kernels* kernels = nullptr;
};

inline namespace LOCKSTEP_BUILD {

/// Calls `body(an any_loss)` for a user's functor.
template <class Exec, class Loss, class Space, class Body>
void with_any_loss(const call_info& call, Exec& exec, const Loss& function,
                   const custom_loss_args<Space>& args, const Body& body) {
  // Argument-dependent lookup finds it, even if it is declared later.
  constexpr bool has_kernels = requires { with_custom_kernels(call, exec, function, args, body); };
  static_assert(has_kernels,
                "lockstep: to give a loss of your own under LOCKSTEP_SEPARATE_COMPILATION, include "
                "<lockstep/rl/custom_loss.hpp> in this file");
  if constexpr (has_kernels) with_custom_kernels(call, exec, function, args, body);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail
}  // namespace lockstep
