// The definitions of rl/importance_weights.hpp: validation, and the launch of the kernels.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/context/impl.hpp"
#include "lockstep/rl/detail/importance_weights/formula.hpp"
#include "lockstep/rl/detail/stats/impl.hpp"
#include "lockstep/rl/importance_weights.hpp"

namespace lockstep {
namespace detail {

inline importance_summary importance_accumulator::summary() const noexcept {
  const std::int64_t tokens = sums.counts.tokens;
  const double weight = mean_of(sums.weight.value(), tokens);
  const double square = mean_of(sums.square.value(), tokens);
  return {sums.counts.summary(),
          mean_of(sums.gap.value(), tokens),
          maxima.gap.high(),
          weight,
          square == 0 ? 0 : weight * weight / square,
          mean_of(static_cast<double>(sums.outside), tokens)};
}

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void importance_weights(Exec& exec, const importance_weights_args<typename Exec::space>& args,
                        call_site site) {
  using namespace detail;
  const call_info call{"importance_weights", site};
  run_in_context(call, args.context, [&](context_call& cut) {
    row_checker check(call, engine_of(exec).probe());
    const token_array old_logprobs = check.take("old_logprobs", args.old_logprobs);
    const row_params params{check.rows(),
                            check.take("mask", args.mask),
                            {old_logprobs, check.take("rollout_logprobs", args.rollout_logprobs)},
                            {check.take("weights", args.weights), check.take("kept", args.kept)}};
    const double low = require_non_negative(call, "low", args.low);
    const double high = require_between(call, "high", args.high.value_or(infinity), low, infinity,
                                        "no less than low");
    const importance_formula formula{{},
                                     args.level,
                                     args.judged_by.value_or(args.level),
                                     static_cast<float>(low),
                                     static_cast<float>(high),
                                     require_exponent_limit(call, args.log_ratio_clamp),
                                     args.outside == outside_rule::truncate,
                                     args.kept.present,
                                     args.stats.wants_all(),
                                     args.skip_nan};
    cut.for_each_piece(engine_of(exec), params, formula.needs_row_sum() ? 1 : 0,
                       importance_program{formula}, args.stats.target(call, engine_of(exec)));
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
