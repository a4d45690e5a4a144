// The mathematics of PPO's clipped value loss, and of its statistics.
#pragma once

#include <cmath>

#include "lockstep/exec/detail/math/exp.hpp"
#include "lockstep/reduce/detail/moments/formula.hpp"
#include "lockstep/rl/detail/aggregation/formula.hpp"
#include "lockstep/rl/detail/value_loss/types.hpp"

namespace lockstep::detail {

struct value_formula : token_formula {
  enum input { values, returns, old_values };
  enum summed { loss, of_values = 1, of_returns = 3, of_errors = 5, sums = 7 };
  enum counted { clipped, counts };
  static constexpr bool flags = true;
  static constexpr int ranges = 2;

  float clip;
  bool has_old_values;
  bool wants_stats;
  float grad_weight = 0;
  float value_pivot = 0;
  float return_pivot = 0;
  float error_pivot = 0;

  [[nodiscard]] LOCKSTEP_FORMULA bool is_lean() const noexcept { return !wants_stats; }

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const V value = token.read(values);
    const V target = token.read(returns);
    const V old = has_old_values ? token.read(old_values) : value;
    const V error = value - target;
    const V clipped_error = clamp<V>(value, old - clip, old + clip) - target;
    const V square = error * error;
    const V clipped_square = clipped_error * clipped_error;
    const auto is_clipped = clipped_square > square;

    token.write(0, select(is_clipped, 0.0F, error) * grad_weight);
    token.add(loss, max(clipped_square, square));
    token.flag(any_non_finite(error, old));
    if (!wants_stats) return;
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
  static constexpr bool streams_from_maps = true;
  using slot = value_formula;
  value_formula settings;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, const row_weights& weights,
                                    accumulator& all) const noexcept {
    const value_formula formula = formula_for(row, weights);
    finish(row, weights, formula, row.map(formula), all);
  }

  template <class Row>
  LOCKSTEP_FORMULA value_formula formula_for(const Row& row,
                                             const row_weights& weights) const noexcept {
    value_formula formula = settings;
    formula.grad_weight = weights.for_gradient();
    // Sums are taken around a pivot near the mean, so that the variance keeps its digits. The pivot
    // is the smaller of the row's two ends, which is unlikely to be an outlier.
    const auto pivot_for = [&](auto value_at) {
      const float first = value_at(0);
      const float last = value_at(row.span().length - 1);
      return std::abs(first) < std::abs(last) ? first : last;
    };
    if (formula.wants_stats || !compiling_for_host) {  // A CPU would wait for the row's end.
      formula.value_pivot = pivot_for([&](auto at) { return row.input(slot::values, at); });
      formula.return_pivot = pivot_for([&](auto at) { return row.input(slot::returns, at); });
      formula.error_pivot = pivot_for(
          [&](auto at) { return row.input(slot::values, at) - row.input(slot::returns, at); });
    }
    return formula;
  }

  template <class Row>
  LOCKSTEP_FORMULA static void finish(const Row& row, const row_weights& weights,
                                      const value_formula& formula,
                                      const row_totals<value_formula>& totals,
                                      accumulator& all) noexcept {
    const auto shifted = [&](int first, float pivot) {
      return shifted_sums{row.live(), pivot, totals.sum[first], totals.sum[first + 1]};
    };
    if (!row.is_leader()) return;
    auto& sums = all.sums;
    // No token's squared error is more than the row's sum.
    const double weight = formula.grad_weight;
    const bool grad_fits =
        totals.sum[slot::loss] * weight * weight <= largest_float * largest_float;
    count_row(all, row, non_finite_of(totals, !grad_fits));
    sums.loss.add(weights.share(totals.sum[slot::loss] / 2));
    if (!formula.wants_stats) return;
    sums.clipped += totals.count[slot::clipped];
    sums.values.add(shifted(slot::of_values, formula.value_pivot));
    sums.returns.add(shifted(slot::of_returns, formula.return_pivot));
    sums.errors.add(shifted(slot::of_errors, formula.error_pivot));
    all.maxima.values.include(totals.low[slot::values], totals.high[slot::values]);
    all.maxima.returns.include(totals.low[slot::returns], totals.high[slot::returns]);
  }
};

}  // namespace lockstep::detail
