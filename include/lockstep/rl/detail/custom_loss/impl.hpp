// The part of `custom_loss` that does not depend on the functor.
#pragma once

#include <type_traits>

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/custom_loss.hpp"
#include "lockstep/rl/detail/aggregation/impl.hpp"
#include "lockstep/rl/detail/custom_loss/launch.hpp"

namespace lockstep::detail {
inline namespace LOCKSTEP_BUILD {

/// For a functor that takes `arity` numbers.
template <class Engine, class Space>
checked_loss check_custom_loss(const call_info& call, Engine& engine, row_checker& check,
                               const custom_loss_args<Space>& args, int arity) {
  static_assert(std::extent_v<decltype(args.others)> == row_params::max_inputs - 1);
  const token_array input = check.take("input", args.input);
  row_params params{check.rows(), check.take("mask", args.mask), {input}};
  constexpr const char* names[] = {"others[0]", "others[1]", "others[2]", "others[3]", "others[4]"};
  for (int at = 0; at < row_params::max_inputs - 1; ++at) {
    if (args.others[at].present != (at + 1 < arity)) {
      call.refuse(names[at], args.others[at].present ? "given" : "missing",
                  text("the loss takes ", arity, " numbers, so give ", arity - 1, " others"));
    }
    params.inputs[at + 1] = check.take(names[at], args.others[at]);
  }
  params.outputs[0] = check.take("grad", args.grad);
  return {params, check_loss(call, engine, check, params, args)};
}

}  // namespace LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <class Exec>
void run_custom_loss(const call_info& call, Exec& exec,
                     const custom_loss_args<typename Exec::space>& args, int arity,
                     loss_launch launch) {
  run_in_context(call, args.context, [&](context_call& cut) {
    row_checker check(call, engine_of(exec).probe());
    const checked_loss checked = check_custom_loss(call, engine_of(exec), check, args, arity);
    cut.run(engine_of(exec), checked.params, 0,
            [&](const row_params& each) { launch(each, checked.loss); });
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep::detail
