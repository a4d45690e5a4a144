// The mathematics of DPO's losses and of the reward model's, with x = beta * gap - margin.
#pragma once

#include "lockstep/exec/detail/math/elementary.hpp"
#include "lockstep/rl/detail/aggregation/formula.hpp"
#include "lockstep/rl/detail/preference_loss/types.hpp"
#include "lockstep/rl/dpo_objective.hpp"

namespace lockstep::detail {

struct preference_formula : token_formula {
  enum input { chosen, rejected, ref_chosen, ref_rejected, margins };
  enum output { grad_chosen, grad_rejected, chosen_rewards, rejected_rewards };
  enum summed { loss, of_chosen, of_rejected, sums };
  enum counted { correct, counts };
  static constexpr bool flags = true;

  dpo_objective objective;
  float beta;
  float chosen_weight;    ///< The weight of softplus(-x).
  float rejected_weight;  ///< The weight of softplus(x).
  float centering;
  bool has_reference;
  bool has_margins;
  float grad_weight = 0;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const V chosen_score =
        has_reference ? token.read(chosen) - token.read(ref_chosen) : token.read(chosen);
    const V rejected_score =
        has_reference ? token.read(rejected) - token.read(ref_rejected) : token.read(rejected);
    const V margin = has_margins ? token.read(margins) : V(0.0F);
    const V gap = chosen_score - rejected_score;
    const V x = fma(gap, beta, -margin);
    V value = max(V(0.0F), 1.0F - x);
    V derivative = select(x < 1.0F, -beta, 0.0F);  // With respect to `gap`.
    if (objective == dpo_objective::ipo) {
      const V error = gap - V(0.5F) / beta;
      value = error * error;
      derivative = error * 2.0F;
    } else if (objective != dpo_objective::hinge) {
      const logistic_terms<V> logistic = logistic_of(x);
      value = softplus_of(-x, logistic.tail) * chosen_weight;
      // A term of weight 0 is left out, since it may be infinite.
      if (rejected_weight != 0) value = fma(softplus_of(x, logistic.tail), rejected_weight, value);
      derivative =
          fma(logistic.complement, -chosen_weight, logistic.value * rejected_weight) * beta;
    }
    const V score_sum = centering != 0 ? chosen_score + rejected_score : V(0.0F);
    const V scaled_sum = score_sum * centering;
    const V term = fma(scaled_sum, score_sum, value);
    const V to_chosen = fma(scaled_sum, 2.0F, derivative) * grad_weight;
    const V to_rejected = fma(scaled_sum, 2.0F, -derivative) * grad_weight;
    token.flag(any_non_finite(chosen_score, rejected_score, margin, term, to_chosen, to_rejected));
    token.add(loss, term);
    token.add(of_chosen, chosen_score * beta);
    token.add(of_rejected, rejected_score * beta);
    token.count(correct, gap > 0.0F);
    token.write(grad_chosen, to_chosen);
    token.write(grad_rejected, to_rejected);
    token.write(chosen_rewards, chosen_score * beta);
    token.write(rejected_rewards, rejected_score * beta);
  }
};

struct preference_program {
  using accumulator = preference_accumulator;
  preference_formula settings;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, const row_weights& weights,
                                    accumulator& all) const noexcept {
    preference_formula formula = settings;
    formula.grad_weight = weights.for_gradient();
    const auto totals = row.map(formula);
    if (!row.is_leader()) return;
    count_row(all, row, non_finite_of(totals));
    all.sums.loss.add(weights.share(totals.sum[preference_formula::loss]));
    all.sums.correct += totals.count[preference_formula::correct];
    all.sums.chosen.add(totals.sum[preference_formula::of_chosen]);
    all.sums.rejected.add(totals.sum[preference_formula::of_rejected]);
  }
};

}  // namespace lockstep::detail
