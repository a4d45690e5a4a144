// PPO's clipped value loss.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lockstep/exec/detail/math/exp.hpp"
#include "lockstep/reduce/moments.hpp"
#include "lockstep/rl/aggregation.hpp"

namespace lockstep {

/// Of the values at live tokens. The deviation is divided by N.
struct value_spread {
  double mean = 0;
  double std = 0;
  double min = 0;
  double max = 0;
};

/// All but the loss are over live tokens, and 0 if there are none.
struct value_summary : batch_counts {
  double loss = 0;
  double clip_fraction = 0;
  double mean_squared_error = 0;
  /// 1 - Var(returns - values) / Var(returns); 0 if the returns do not vary.
  double explained_variance = 0;
  value_spread values;
  value_spread returns;
};

namespace detail {

struct value_accumulator {
  static constexpr const char* name = "value_stats";
  struct {
    count_sums counts;
    exact_sum loss;
    std::int64_t clipped = 0;
    power_sums values;
    power_sums returns;
    power_sums errors;
  } sums;
  struct {
    first_place non_finite;
    float_range values;
    float_range returns;
  } peaks;

  [[nodiscard]] value_summary summary() const noexcept {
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
            spread_of(of_values, peaks.values),
            spread_of(of_returns, peaks.returns)};
  }
};

struct value_formula : token_formula {
  enum input { values, returns, old_values };
  enum summed { loss, of_values = 1, of_returns = 3, of_errors = 5, sums = 7 };
  enum counted { clipped, counts };
  static constexpr bool flags = true;
  static constexpr int ranges = 2;

  float clip;
  bool has_old_values;
  bool logs;
  float grad_weight = 0;
  float value_pivot = 0;
  float return_pivot = 0;
  float error_pivot = 0;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const V value = token.read(values);
    const V target = token.read(returns);
    const V old = has_old_values ? token.read(old_values) : value;
    const V error = value - target;
    const V held_error = clamp<V>(value, old - clip, old + clip) - target;
    const V square = error * error;
    const V held_square = held_error * held_error;
    const auto is_clipped = held_square > square;

    token.write(0, select(is_clipped, 0.0F, error) * grad_weight);
    token.add(loss, max(held_square, square));
    token.flag(any_non_finite(error, old));
    if (!logs) return;
    token.count(clipped, is_clipped);
    add_shifted(token, of_values, value - value_pivot);
    add_shifted(token, of_returns, target - return_pivot);
    add_shifted(token, of_errors, error - error_pivot);
    token.range(values, value);
    token.range(returns, target);
  }
};

struct value_program {
  using accumulator = value_accumulator;
  value_formula settings;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, const loss_weights& weights,
                                    accumulator& all) const noexcept {
    using slot = value_formula;
    value_formula formula = settings;
    formula.grad_weight = weights.for_gradient(row.live());
    // A pivot near the mean keeps the variance's digits. Of the two ends, the smaller is no
    // outlier.
    const auto pivot_for = [&](auto value_at) {
      const float first = value_at(0);
      const float last = value_at(row.span().length - 1);
      return std::abs(first) < std::abs(last) ? first : last;
    };
    formula.value_pivot = pivot_for([&](auto at) { return row.input(slot::values, at); });
    formula.return_pivot = pivot_for([&](auto at) { return row.input(slot::returns, at); });
    formula.error_pivot = pivot_for(
        [&](auto at) { return row.input(slot::values, at) - row.input(slot::returns, at); });
    const auto totals = row.map(formula);
    const auto shifted = [&](int first, float pivot) {
      return shifted_sums{row.live(), pivot, totals.sum[first], totals.sum[first + 1]};
    };
    if (!row.is_leader()) return;
    auto& sums = all.sums;
    count_row(all, row, totals.flagged);
    sums.loss.add(weights.share(totals.sum[slot::loss] / 2, row.live()));
    if (!formula.logs) return;
    sums.clipped += totals.count[slot::clipped];
    sums.values.add(shifted(slot::of_values, formula.value_pivot));
    sums.returns.add(shifted(slot::of_returns, formula.return_pivot));
    sums.errors.add(shifted(slot::of_errors, formula.error_pivot));
    all.peaks.values.include(totals.low[slot::values], totals.high[slot::values]);
    all.peaks.returns.include(totals.low[slot::returns], totals.high[slot::returns]);
  }
};

}  // namespace detail

/// The sums of `value_loss`, of which `reduce_stats` makes a `value_summary`.
using value_stats = basic_stats<detail::value_accumulator>;

template <class Space = host>
struct value_loss_args {
  token_input<Space> values;
  /// The critic's values at rollout time. Only a `clip` needs them.
  optional_operand<token_input<Space>> old_values = {};
  token_input<Space> returns;
  mask_input<Space> mask;
  lockstep::normalizer normalizer;  ///< From `count_tokens`, or a number to divide by.
  optional_operand<token_output<Space>> grad = {};  ///< With respect to `values`.
  detail::loss_stats_field<detail::value_accumulator> stats =
      {};                          ///< `value_stats` or `loss_stats`.
  std::optional<real> clip = 0.2;  ///< `std::nullopt` gives the plain squared error.
  lockstep::aggregation aggregation = lockstep::aggregation::token_mean;
  real grad_scale = 1;  ///< Multiplies `grad`, and not the loss: the critic's weight goes here.
};

inline namespace LOCKSTEP_BUILD {

/// PPO's loss, max((v - R)^2, (clamp(v, old - clip, old + clip) - R)^2) / 2, for one micro-batch.
///
///   values, old_values, returns, mask (batch, seq) -> grad (batch, seq)
///
/// It adds its share of the step's loss to `stats`, and does not communicate. The gradient is 0 at
/// masked tokens, and where the clipped error is strictly the larger. `grad` may be an input.
template <executor Exec>
void value_loss(Exec& exec, const value_loss_args<detail::space_of<Exec>>& args,
                call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"value_loss", site};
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
      {}, require_limit(call, "clip", args.clip), args.clip.has_value(), args.stats.is_whole()};
  run_loss(call, engine_of(exec), args, params, value_program{formula});
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
