// The mathematics of truncated and masked importance weights, with rho as in `weight_level`.
#pragma once

#include <cmath>

#include "lockstep/exec/detail/math/exp.hpp"
#include "lockstep/rl/detail/importance_weights/types.hpp"
#include "lockstep/rl/detail/row_sums.hpp"
#include "lockstep/rl/detail/stats/formula.hpp"
#include "lockstep/rl/weight_level.hpp"

namespace lockstep::detail {

struct importance_formula : token_formula {
  enum summed { gap, weight, square, sums };
  enum counted { outside, counts };
  static constexpr int ranges = 1;
  static constexpr bool flags = true;

  weight_level level;
  weight_level judged_by;
  float low;
  float high;
  float log_ratio_clamp;
  bool truncates;
  bool writes_kept;
  bool wants_stats;
  bool skips_nan;
  float row_weight = 0;
  float row_compared = 0;

  [[nodiscard]] LOCKSTEP_FORMULA bool needs_row_sum() const noexcept {
    return level != weight_level::token || judged_by != weight_level::token;
  }

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const V rollout = token.read(1);
    const V given_rho = token.read(0) - rollout;
    const V rho = skips_nan ? zero_where_nan(rollout, given_rho) : given_rho;
    const V token_weight = exp_with_excess(clamp<V>(rho, -log_ratio_clamp, log_ratio_clamp)).value;
    const V raw = level == weight_level::token ? token_weight : V(row_weight);
    const V compared = judged_by == weight_level::token ? token_weight : V(row_compared);
    const auto is_outside = (compared < low) | (compared > high);
    const V result = truncates ? clamp<V>(raw, low, high) : select(is_outside, 0.0F, raw);
    token.write(0, result);
    if (writes_kept) token.write(1, select(is_outside, 0.0F, 1.0F));
    if (!wants_stats) return;
    token.flag(any_non_finite(given_rho));
    token.add(gap, abs(rho));
    token.add(weight, result);
    token.add(square, result * result);
    token.count(outside, is_outside);
    token.range(0, abs(rho));
  }
};

struct importance_program {
  using accumulator = importance_accumulator;
  importance_formula settings;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& all) const noexcept {
    importance_formula formula = settings;
    piece_sums whole;
    if (formula.needs_row_sum()) {
      const int skipped = formula.skips_nan ? 1 : -1;
      if (!add_up(row, 0, whole, [&] { return piece_sums{sum_of_differences(row, skipped)}; }))
        return;
      const std::int64_t live = whole_of(row).live;
      const auto weight_at = [&](weight_level level) {
        const double limit = formula.log_ratio_clamp;
        const double exponent =
            mean_of(whole.first, level == weight_level::sequence_sum ? 1 : live);
        return static_cast<float>(std::exp(clamp_between(exponent, -limit, limit)));
      };
      formula.row_weight = weight_at(formula.level);
      formula.row_compared = weight_at(formula.judged_by);
    }
    const auto totals = row.map(formula);
    if (!row.is_leader() || !formula.wants_stats) return;
    // The cause of a sum of NaN is flagged, if perhaps in another piece of the row.
    count_row(all, row, std::isnan(whole.first) ? totals.flagged : non_finite_of(totals));
    all.sums.gap.add(totals.sum[importance_formula::gap]);
    all.sums.weight.add(totals.sum[importance_formula::weight]);
    all.sums.square.add(totals.sum[importance_formula::square]);
    all.sums.outside += totals.count[importance_formula::outside];
    all.maxima.gap.include(totals.low[0], totals.high[0]);
  }
};

}  // namespace lockstep::detail
