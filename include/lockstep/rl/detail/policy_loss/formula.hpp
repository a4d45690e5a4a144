// The mathematics of the policy losses. A token's *surrogate* objective is minus its loss.
#pragma once

#include <cmath>

#include "lockstep/exec/detail/math/elementary.hpp"
#include "lockstep/rl/detail/aggregation/formula.hpp"
#include "lockstep/rl/detail/kl/formula.hpp"
#include "lockstep/rl/detail/policy_loss/types.hpp"
#include "lockstep/rl/detail/row_sums.hpp"
#include "lockstep/rl/policy_objective.hpp"

namespace lockstep::detail {

/// A bound on the ratio. Tokens are compared with its logarithm, so that the comparison need not
/// wait for exp.
struct ratio_bound {
  LOCKSTEP_PORTABLE ratio_bound(double bound) noexcept
      : ratio(static_cast<float>(bound)),
        log(static_cast<float>(bound > 0 ? std::log(bound) : -infinity)) {}

  float ratio;
  float log;
};

struct policy_settings {
  enum input { logprobs, old_logprobs, advantages, weights, ref_logprobs, entropies };

  ratio_bound lowest;
  ratio_bound highest;
  ratio_bound dual_clip;
  float log_ratio_clamp;
  bool has_weights;
  bool wants_stats;  ///< False if only the loss and the counts are wanted.

  policy_objective objective;
  ratio_level level;
  float sapo_positive;
  float sapo_negative;
  bool has_reference;
  kl_estimate estimate;
  float kl_weight;
  bool kl_times_ratio;
  bool has_entropy;
  float entropy_weight;

  /// Whether all of the gradient passes through the ratio.
  [[nodiscard]] LOCKSTEP_FORMULA bool depends_on_ratio_alone() const noexcept {
    return (objective == policy_objective::clipped || objective == policy_objective::sapo) &&
           !has_reference && !has_entropy;
  }
  [[nodiscard]] bool is_plain() const noexcept {
    return objective == policy_objective::clipped && level == ratio_level::token &&
           depends_on_ratio_alone();
  }

  /// For cut rows. A row's ratio needs a round. So do the mean of its derivatives, and whether any
  /// of its tokens was clipped, which follow from that ratio.
  [[nodiscard]] LOCKSTEP_FORMULA int ratio_rounds() const noexcept {
    return level == ratio_level::token ? 0 : 1;
  }
  [[nodiscard]] int recorded_rounds() const noexcept {
    return ratio_rounds() + (wants_stats || level == ratio_level::sequence ? 1 : 0);
  }
};

/// The surrogate objective, and its derivatives by log r and, with r fixed, by the token's
/// log-prob.
template <class V>
struct policy_terms {
  V surrogate;
  V d_log_ratio;
  V d_logprob;
};

/// `Plain` compiles PPO's own loss without the branches of all the others.
template <bool Plain>
struct policy_formula : token_formula, policy_settings {
  enum summed {
    surrogate,
    log_ratio,
    log_ratio_squared,
    excess,
    token_ratio,
    ratio_grad,
    kl,
    entropy
  };
  enum counted { low, high, other, counts };  ///< `other` counts the dual clip or CISPO's.
  static constexpr int sums = Plain ? ratio_grad : entropy + 1;
  static constexpr int ranges = 1;
  static constexpr bool flags = true;

  float grad_weight = 0;
  bool weight_can_overflow = false;  ///< Whether `grad_weight` is beyond 1.
  ratio_bound row_ratio = 1;
  bool row_is_clamped = false;  ///< Whether `log_ratio_clamp` changed the row's ratio.
  float mean_ratio_grad = 0;    ///< The row's mean of `d_log_ratio`, from a first pass.
  bool writes = true;

  [[nodiscard]] LOCKSTEP_FORMULA bool is_lean() const noexcept
    requires Plain
  {
    return !wants_stats && !weight_can_overflow;
  }

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const bool by_row = !Plain && level != ratio_level::token;
    const V logprob = token.read(logprobs);
    const V unclamped = logprob - token.read(old_logprobs);
    const V advantage = token.read(advantages);
    const V weighted = has_weights ? advantage * token.read(weights) : advantage;
    const V ref_log_ratio = !Plain && has_reference ? logprob - token.read(ref_logprobs) : V(0.0F);
    const V token_entropy = !Plain && has_entropy ? token.read(entropies) : V(0.0F);
    const V x = clamp<V>(unclamped, -log_ratio_clamp, log_ratio_clamp);
    if constexpr (Plain) token.flag(any_non_finite(unclamped, weighted));

    // max(-A r, -A clamp(r)) is -A times r held within bounds that depend on the sign of A.
    const V compared = by_row ? V(row_ratio.log) : x;
    const auto is_negative = advantage < 0.0F;
    const auto too_low = is_negative & (compared < lowest.log);
    const auto too_high = (advantage > 0.0F) & (compared > highest.log);
    if (wants_stats) {
      const bool is_cispo = !Plain && objective == policy_objective::cispo;
      token.add(log_ratio, x);
      token.add(log_ratio_squared, x * x);
      token.count(low, too_low);
      token.count(high, too_high);
      if (is_cispo) token.count(other, (compared < lowest.log) | (compared > highest.log));
    }

    const exp_terms<V> own = exp_with_excess(x);
    const V ratio = by_row ? V(row_ratio.ratio) : own.value;
    auto is_flat = too_low | too_high;
    V held = select(too_low, lowest.ratio, select(too_high, highest.ratio, ratio));
    if (dual_clip.ratio < largest_float) {
      const auto past_dual = is_negative & (compared > dual_clip.log);
      if (wants_stats) token.count(other, past_dual);
      is_flat = is_flat | past_dual;
      held = select(past_dual, dual_clip.ratio, held);
    }
    // A NaN counts as clamped here, but reaches the derivative through the ratio.
    if constexpr (Plain) is_flat = is_flat | (x != unclamped);
    policy_terms<V> terms{weighted * held, select(is_flat, 0.0F, weighted) * ratio, 0.0F};
    if constexpr (!Plain) {
      if (objective != policy_objective::clipped)
        terms = unclipped(advantage, weighted, ratio, logprob);
      if (has_reference)
        token.add(kl, subtract_kl(terms, ref_log_ratio, own.value, abs(unclamped)));
      terms.surrogate = fma(token_entropy, entropy_weight, terms.surrogate);
      token.add(entropy, token_entropy);
    }
    V derivative = terms.d_log_ratio;
    if constexpr (!Plain) {
      const V magnitude = by_row ? V(row_is_clamped ? 2 * largest_exponent : 0) : abs(unclamped);
      derivative = select(magnitude > log_ratio_clamp, 0.0F, derivative);
      token.add(ratio_grad, derivative);
      derivative =
          (level == ratio_level::sequence ? V(mean_ratio_grad) : derivative) + terms.d_logprob;
      if (writes && has_entropy) token.write(1, entropy_weight * -grad_weight);
    }
    const V grad = fma(derivative, -grad_weight, 0.0F);
    if (Plain || writes) token.write(0, grad);
    if constexpr (Plain) {
      // Other overflows show in the row's sum. A test of each token would cost a tenth of the time.
      if (weight_can_overflow) [[unlikely]]
        token.flag(any_non_finite(grad) & (abs(terms.surrogate) < static_cast<float>(infinity)));
    } else if (!std::isfinite(row_ratio.ratio + mean_ratio_grad)) {
      // That has spread to every token of the row, and only its causes count.
      token.flag(any_non_finite(unclamped, ref_log_ratio, weighted, token_entropy));
    } else {
      token.flag(any_non_finite(unclamped, ref_log_ratio, terms.surrogate, grad));
    }
    token.add(surrogate, terms.surrogate);
    if (!wants_stats) return;
    token.add(excess, own.excess);
    token.add(token_ratio, own.value);
    token.range(0, own.value);
  }

  /// The objectives other than `clipped`.
  template <class V>
  LOCKSTEP_FORMULA policy_terms<V> unclipped(const V& advantage, const V& weighted, const V& ratio,
                                             const V& logprob) const noexcept {
    if (objective == policy_objective::sapo) {
      const V sharpness = select(advantage > 0.0F, sapo_positive, sapo_negative);
      const logistic_terms<V> gate = logistic_of(sharpness * (ratio - 1.0F));
      const V gated = weighted * 4.0F * gate.value;
      return {gated / sharpness, gated * gate.complement * ratio, 0.0F};
    }
    const V factor = objective == policy_objective::cispo
                         ? weighted * clamp<V>(ratio, lowest.ratio, highest.ratio)
                         : weighted;
    return {factor * logprob, 0.0F, factor};
  }

  /// Subtracts the weighted KL penalty from `terms`, and returns it unweighted. `ratio` is the
  /// token's own, at any `ratio_level`.
  template <class V>
  LOCKSTEP_FORMULA V subtract_kl(policy_terms<V>& terms, const V& ref_log_ratio, const V& ratio,
                                 const V& magnitude) const noexcept {
    kl_term<V> term = estimate(ref_log_ratio);
    if (kl_times_ratio) {
      term = {term.value * ratio,
              (term.derivative + select(magnitude > log_ratio_clamp, 0.0F, term.value)) * ratio};
    }
    terms.surrogate = fma(term.value, -kl_weight, terms.surrogate);
    terms.d_logprob = fma(term.derivative, -kl_weight, terms.d_logprob);
    return term.value;
  }
};

template <bool Plain>
struct policy_program {
  using accumulator = policy_accumulator;
  using formula = policy_formula<Plain>;
  static constexpr bool streams_from_maps = Plain;
  policy_settings settings;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, const row_weights& weights,
                                    accumulator& all) const noexcept {
    formula own = weighted_by(weights);
    if constexpr (Plain) {
      finish(row, weights, own, row.map(own), all);
    } else {
      row_totals<formula> totals;
      piece_sums whole;
      if (map(row, own, totals, whole)) gather(row, weights, own, totals, whole, all);
    }
  }

  template <class Row>
    requires Plain
  LOCKSTEP_FORMULA formula formula_for(const Row& /*row*/,
                                       const row_weights& weights) const noexcept {
    return weighted_by(weights);
  }

  template <class Row>
  LOCKSTEP_FORMULA void finish(const Row& row, const row_weights& weights, const formula& own,
                               const row_totals<formula>& totals, accumulator& all) const noexcept {
    piece_sums whole;
    if (add_up_totals(row, own, totals, whole)) gather(row, weights, own, totals, whole, all);
  }

  [[nodiscard]] LOCKSTEP_FORMULA formula weighted_by(const row_weights& weights) const noexcept {
    const float grad_weight = weights.for_gradient();
    return {{}, settings, grad_weight, std::abs(grad_weight) > 1};
  }

  template <class Row>
  LOCKSTEP_FORMULA void gather(const Row& row, const row_weights& weights, const formula& own,
                               const row_totals<formula>& totals, const piece_sums& whole,
                               accumulator& all) const noexcept {
    if (!row.is_leader()) return;
    auto& sums = all.sums;
    const bool entropy_overflows =
        !Plain && settings.has_entropy && !std::isfinite(settings.entropy_weight * own.grad_weight);
    // The cause of a ratio of NaN is flagged, if perhaps in another piece of the row.
    const bool has_cause = !Plain && std::isnan(own.row_ratio.ratio);
    count_row(all, row, has_cause ? totals.flagged : non_finite_of(totals, entropy_overflows));
    sums.loss.add(weights.share(-totals.sum[formula::surrogate]));
    if (!settings.wants_stats) return;
    sums.clipped_low += totals.count[formula::low];
    sums.clipped_high += totals.count[formula::high];
    if (whole_of(row).ends_here) {
      sums.rows_clipped_low += whole.first > 0 ? 1 : 0;
      sums.rows_clipped_high += whole.second > 0 ? 1 : 0;
    }
    (settings.objective == policy_objective::cispo ? sums.clipped_cispo : sums.clipped_dual) +=
        totals.count[formula::other];
    sums.log_ratio.add(totals.sum[formula::log_ratio]);
    sums.log_ratio_squared.add(totals.sum[formula::log_ratio_squared]);
    sums.excess.add(totals.sum[formula::excess]);
    sums.ratio.add(totals.sum[formula::token_ratio]);
    all.maxima.ratio.include(totals.low[0], totals.high[0]);
    if constexpr (!Plain) {
      sums.kl.add(totals.sum[formula::kl]);
      sums.entropy.add(totals.sum[formula::entropy]);
    }
  }

  /// `whole` gets the whole row's tokens clipped low and high, and its sum of `ratio_grad`. It
  /// returns as `add_up`.
  template <class Row>
  LOCKSTEP_FORMULA static bool add_up_totals(const Row& row, const formula& own,
                                             const row_totals<formula>& totals,
                                             piece_sums& whole) noexcept {
    return add_up(row, own.ratio_rounds(), whole, [&] {
      return piece_sums{static_cast<double>(totals.count[formula::low]),
                        static_cast<double>(totals.count[formula::high]),
                        Plain ? 0 : totals.sum[formula::ratio_grad]};
    });
  }

  /// Runs the formula on a row, after the passes that a sequence-level ratio needs, and then
  /// `add_up_totals`.
  template <class Row>
  LOCKSTEP_FORMULA static bool map(Row& row, formula& own, row_totals<formula>& totals,
                                   piece_sums& whole) noexcept {
    if (own.level != ratio_level::token) {
      if (!add_up(row, 0, whole, [&] { return piece_sums{sum_of_differences(row)}; })) return false;
      const double limit = own.log_ratio_clamp;
      const double mean = mean_of(whole.first, whole_of(row).live);
      own.row_ratio = std::exp(clamp_between(mean, -limit, limit));
      own.row_is_clamped = std::abs(mean) > limit;
    }
    // Through the mean, each token's gradient needs the whole row's sum first.
    for (own.writes = own.level != ratio_level::sequence;; own.writes = true) {
      totals = row.map(own);
      if (!add_up_totals(row, own, totals, whole)) return false;
      if (own.writes) return true;
      own.mean_ratio_grad = static_cast<float>(mean_of(whole.third, whole_of(row).live));
      const float grad = 0 - own.mean_ratio_grad * own.grad_weight;
      // A second pass counts a gradient that has overflowed.
      if (!own.depends_on_ratio_alone() || !std::isfinite(grad)) continue;
      row.map(constant_formula{{}, grad});
      return true;
    }
  }
};

}  // namespace lockstep::detail
