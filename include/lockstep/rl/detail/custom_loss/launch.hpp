// The part of `custom_loss` that depends on the user's functor, and so is compiled in their file.
#pragma once

#include <type_traits>
#include <utility>

#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/rl/detail/aggregation/cpu.hpp"
#include "lockstep/rl/detail/custom_loss/formula.hpp"

namespace lockstep {

template <class Space>
struct custom_loss_args;

namespace detail {

using loss_launch = function_ref<void(const row_params&, const loss_params&)>;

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
  constexpr int arity = arity_of<Loss>();
  static_assert(arity > 0,
                "lockstep: a loss's operator() must be const, and a template over the type of its "
                "1 to 6 numbers");
  static_assert(std::is_trivially_copyable_v<Loss>,
                "lockstep: a loss is copied to kernels, so it may hold only plain values");
  using formula = custom_formula<Loss, std::make_integer_sequence<int, arity>>;
  const simple_loss_program<formula> program{{{}, loss}};
  run_custom_loss(call, exec, args, arity, [&](const row_params& params, const loss_params& how) {
    run_loss(call, engine_of(exec), params, how, program);
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail
}  // namespace lockstep
