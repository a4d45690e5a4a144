// The definitions of rl/value_loss.hpp: validation, and the launch of the kernels.
#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/aggregation/impl.hpp"
#include "lockstep/rl/detail/stats/impl.hpp"
#include "lockstep/rl/detail/value_loss/formula.hpp"
#include "lockstep/rl/value_loss.hpp"

namespace lockstep {
namespace detail {

inline value_summary value_accumulator::summary() const noexcept {
  const std::int64_t tokens = sums.counts.tokens;
  const moments of_values = sums.values.over(tokens);
  const moments of_returns = sums.returns.over(tokens);
  const moments of_errors = sums.errors.over(tokens);
  const auto spread_of = [](const moments& of, const float_range& range) {
    return value_spread{of.mean, std::sqrt(of.variance), range.low(), range.high()};
  };
  return {sums.counts.summary(),
          sums.loss.value(),
          mean_of(static_cast<double>(sums.clipped), tokens),
          mean_of(sums.errors.second.value(), tokens),
          of_returns.variance == 0 ? 0 : 1 - of_errors.variance / of_returns.variance,
          spread_of(of_values, maxima.values),
          spread_of(of_returns, maxima.returns)};
}

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void value_loss(Exec& exec, const value_loss_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"value_loss", site};
  run_in_context(call, args.context, [&](context_call& cut) {
    if (args.clip && !args.old_values.present) {
      call.refuse("old_values", "missing", "give them, or set clip to std::nullopt");
    }
    row_checker check(call, engine_of(exec).probe());
    const token_array values = check.take("values", args.values);
    const row_params params{
        check.rows(),
        check.take("mask", args.mask),
        {values, check.take("returns", args.returns), check.take("old_values", args.old_values)},
        {check.take("grad", args.grad)}};
    const value_formula formula{
        {}, require_limit(call, "clip", args.clip), args.clip.has_value(), args.stats.wants_all()};
    run_loss(cut, engine_of(exec), params, check_loss(call, engine_of(exec), check, params, args),
             value_program{formula});
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
