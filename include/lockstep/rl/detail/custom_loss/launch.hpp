// The part of `custom_loss` that depends on the user's functor, and so is compiled in their file.
#pragma once

#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/rl/detail/aggregation/cpu.hpp"
#include "lockstep/rl/detail/custom_loss/formula.hpp"
#include "lockstep/rl/detail/token_loss/cpu.hpp"

namespace lockstep {

template <class Space>
struct custom_loss_args;

namespace detail {

using loss_launch = function_ref<void(const row_params&, const loss_params&)>;

/// A functor's kernels. The last argument of each has a bit for each input that is the entropy.
struct custom_kernels {
  int arity;
  function_ref<void(const row_params&, const loss_params&, unsigned)> launch;
  function_ref<token_gradients(const float* inputs, float grad_weight, unsigned)> at_token;
};

template <class Space>
struct any_loss;

inline namespace LOCKSTEP_ABI {

/// Checks the arguments, for a functor that takes `arity` numbers, and calls `launch`.
template <class Exec>
void run_custom_loss(const call_info& call, Exec& exec,
                     const custom_loss_args<typename Exec::space>& args, int arity,
                     loss_launch launch);

}  // namespace LOCKSTEP_ABI

inline namespace LOCKSTEP_BUILD {

template <class Exec, class Loss>
void launch_custom_loss(const call_info& call, Exec& exec, const Loss& loss,
                        const custom_loss_args<typename Exec::space>& args) {
  using formula = custom_formula<Loss, false>;
  const simple_loss_program<formula> program{{{}, loss}};
  run_custom_loss(call, exec, args, formula::arity,
                  [&](const row_params& params, const loss_params& how) {
                    run_loss(call, engine_of(exec), params, how, program);
                  });
}

/// Calls `body(an any_loss)`, for `logits_loss` and `linear_loss`.
template <class Exec, class Loss, class Space, class Body>
void with_custom_kernels(const call_info& call, Exec& exec, const Loss& loss,
                         const custom_loss_args<Space>& args, const Body& body) {
  using formula = custom_formula<Loss, true>;
  const auto launch = [&](const row_params& params, const loss_params& how, unsigned slots) {
    run_loss(call, engine_of(exec), params, how, simple_loss_program<formula>{{{}, loss, slots}});
  };
  const auto at_token = [&](const float* inputs, float weight, unsigned slots) {
    return gradients_at_token(engine_of(exec), formula{{}, loss, slots, weight}, inputs);
  };
  const custom_kernels kernels{formula::arity, launch, at_token};
  body(any_loss<Space>{nullptr, &args, &kernels});
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail
}  // namespace lockstep
