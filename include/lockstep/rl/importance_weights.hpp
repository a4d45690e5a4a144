// Corrections for rollouts from an inference engine whose log-probs differ from the trainer's.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/exec/detail/math/exp.hpp"
#include "lockstep/rl/stats.hpp"
#include "lockstep/tensor/detail/row_checker.hpp"

namespace lockstep {

/// With rho = old_logprob - rollout_logprob, a weight is the exponential of:
enum class weight_level : std::uint8_t {
  token,          ///< the token's rho
  sequence_sum,   ///< its row's sum of rho
  sequence_mean,  ///< its row's mean of rho
};

/// What becomes of a weight outside its bounds.
enum class outside_rule : bool { truncate, zero };

/// All are over live tokens, and 0 if there are none.
struct importance_summary : batch_counts {
  double gap_mean = 0;  ///< Of |rho|.
  double gap_max = 0;
  double weight_mean = 0;
  double effective_fraction = 0;  ///< mean(w)^2 / mean(w^2)
  double outside_fraction = 0;
};

namespace detail {

struct importance_accumulator {
  static constexpr const char* name = "importance_stats";
  struct {
    count_sums counts;
    exact_sum gap;
    exact_sum weight;
    exact_sum square;
    std::int64_t outside = 0;
  } sums;
  struct {
    first_place non_finite;
    float_range gap;
  } peaks;

  [[nodiscard]] importance_summary summary() const noexcept {
    const std::int64_t tokens = sums.counts.tokens;
    const double weight = mean_of(sums.weight.value(), tokens);
    const double square = mean_of(sums.square.value(), tokens);
    return {sums.counts.summary(),
            mean_of(sums.gap.value(), tokens),
            peaks.gap.high(),
            weight,
            square == 0 ? 0 : weight * weight / square,
            mean_of(static_cast<double>(sums.outside), tokens)};
  }
};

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
  bool logs;
  float row_weight = 0;
  float row_judged = 0;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const V rho = token.read(0) - token.read(1);
    const V own = exp_with_excess(clamp<V>(rho, -log_ratio_clamp, log_ratio_clamp)).value;
    const V raw = level == weight_level::token ? own : V(row_weight);
    const V judged = judged_by == weight_level::token ? own : V(row_judged);
    const auto is_outside = (judged < low) | (judged > high);
    const V result = truncates ? clamp<V>(raw, low, high) : select(is_outside, 0.0F, raw);
    token.write(0, result);
    if (writes_kept) token.write(1, select(is_outside, 0.0F, 1.0F));
    if (!logs) return;
    token.flag(any_non_finite(rho));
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
    if (formula.level != weight_level::token || formula.judged_by != weight_level::token) {
      const double sum = row.map(difference_formula{}).sum[0];
      const auto weight_at = [&](weight_level level) {
        const double limit = formula.log_ratio_clamp;
        const double exponent = mean_of(sum, level == weight_level::sequence_sum ? 1 : row.live());
        return static_cast<float>(std::exp(held_within(exponent, -limit, limit)));
      };
      formula.row_weight = weight_at(formula.level);
      formula.row_judged = weight_at(formula.judged_by);
    }
    const auto totals = row.map(formula);
    if (!row.is_leader() || !formula.logs) return;
    count_row(all, row, totals.flagged);
    all.sums.gap.add(totals.sum[importance_formula::gap]);
    all.sums.weight.add(totals.sum[importance_formula::weight]);
    all.sums.square.add(totals.sum[importance_formula::square]);
    all.sums.outside += totals.count[importance_formula::outside];
    all.peaks.gap.include(totals.low[0], totals.high[0]);
  }
};

}  // namespace detail

/// The sums of `importance_weights`, of which `reduce_stats` makes an `importance_summary`.
using importance_stats = basic_stats<detail::importance_accumulator>;

template <class Space = host>
struct importance_weights_args {
  token_input<Space> old_logprobs;      ///< The trainer's, before the update.
  token_input<Space> rollout_logprobs;  ///< The inference engine's.
  mask_input<Space> mask;
  token_output<Space> weights;
  /// The mask less the tokens outside the bounds, for rejection sampling.
  optional_operand<token_output<Space>> kept = {};
  detail::stats_field<detail::importance_accumulator> stats = {};
  weight_level level = weight_level::token;
  real low = 0;
  std::optional<real> high = {};
  outside_rule outside = outside_rule::truncate;
  /// Which weight is compared with the bounds to zero, keep or count a token. By default its own.
  std::optional<weight_level> judged_by = {};
  std::optional<real> log_ratio_clamp = 20;  ///< Bounds each exponent. It is never more than 80.
};

inline namespace LOCKSTEP_BUILD {

/// The `weights` of `policy_loss`, which have no gradient. It does not communicate.
///
///   old_logprobs, rollout_logprobs, mask (batch, seq) -> weights, kept (batch, seq)
///
/// Masked positions get 0. An output may be an input.
template <executor Exec>
void importance_weights(Exec& exec, const importance_weights_args<detail::space_of<Exec>>& args,
                        call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"importance_weights", site};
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
                                   args.stats.is_whole()};
  for_each_row(call, engine_of(exec), params, importance_program{formula},
               args.stats.target(call, engine_of(exec)));
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
