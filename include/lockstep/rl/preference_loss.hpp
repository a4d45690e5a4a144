// Losses on pairs of a chosen and a rejected answer: DPO's, and the reward model's.
#pragma once

#include <cstdint>
#include <string_view>

#include "lockstep/exec/detail/math/elementary.hpp"
#include "lockstep/rl/aggregation.hpp"

namespace lockstep {

/// With h = (chosen - ref_chosen) - (rejected - ref_rejected), and s the label smoothing:
enum class dpo_objective : std::uint8_t {
  sigmoid,  ///< (1 - s) softplus(-beta h) + s softplus(beta h)
  robust,   ///< ((1 - s) softplus(-beta h) - s softplus(beta h)) / (1 - 2 s)
  hinge,    ///< max(0, 1 - beta h)
  ipo,      ///< (h - 1 / (2 beta))^2
};

/// A pair counts as a token. DPO's rewards are beta * (logprob - ref_logprob).
struct preference_summary : batch_counts {
  double loss = 0;
  double accuracy = 0;       ///< The share of pairs whose chosen reward is the larger.
  double chosen_reward = 0;  ///< The mean.
  double rejected_reward = 0;
};

namespace detail {

struct preference_accumulator {
  static constexpr const char* name = "preference_stats";
  struct {
    count_sums counts;
    exact_sum loss;
    std::int64_t correct = 0;
    exact_sum chosen;
    exact_sum rejected;
  } sums;
  struct {
    first_place non_finite;
  } peaks;

  [[nodiscard]] preference_summary summary() const noexcept {
    const std::int64_t pairs = sums.counts.tokens;
    return {sums.counts.summary(), sums.loss.value(),
            mean_of(static_cast<double>(sums.correct), pairs), mean_of(sums.chosen.value(), pairs),
            mean_of(sums.rejected.value(), pairs)};
  }
};

struct preference_formula : token_formula {
  enum input { chosen, rejected, ref_chosen, ref_rejected, margins };
  enum output { grad_chosen, grad_rejected, chosen_rewards, rejected_rewards };
  enum summed { loss, of_chosen, of_rejected, sums };
  enum counted { correct, counts };
  static constexpr bool flags = true;

  dpo_objective objective;
  float beta;
  float for_chosen;    ///< The weight of softplus(-x).
  float for_rejected;  ///< The weight of softplus(x).
  float centering;
  bool has_reference;
  bool has_margins;
  float grad_weight = 0;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const V better =
        has_reference ? token.read(chosen) - token.read(ref_chosen) : token.read(chosen);
    const V worse =
        has_reference ? token.read(rejected) - token.read(ref_rejected) : token.read(rejected);
    const V margin = has_margins ? token.read(margins) : V(0.0F);
    const V gap = better - worse;
    const V x = fma(gap, beta, -margin);
    V value = max(V(0.0F), 1.0F - x);
    V slope = select(x < 1.0F, -beta, 0.0F);  // By the gap.
    if (objective == dpo_objective::ipo) {
      const V error = gap - V(0.5F) / beta;
      value = error * error;
      slope = error * 2.0F;
    } else if (objective != dpo_objective::hinge) {
      const logistic_terms<V> odds = logistic_of(x);
      value = softplus_of(-x, odds.tail) * for_chosen;
      // A term of weight 0 is left out, since it may be infinite.
      if (for_rejected != 0) value = fma(softplus_of(x, odds.tail), for_rejected, value);
      slope = fma(odds.complement, -for_chosen, odds.value * for_rejected) * beta;
    }
    const V centre = centering != 0 ? better + worse : V(0.0F);
    const V pull = centre * centering;
    token.flag(any_non_finite(better, worse, margin));
    token.add(loss, fma(pull, centre, value));
    token.add(of_chosen, better * beta);
    token.add(of_rejected, worse * beta);
    token.count(correct, gap > 0.0F);
    token.write(grad_chosen, fma(pull, 2.0F, slope) * grad_weight);
    token.write(grad_rejected, fma(pull, 2.0F, -slope) * grad_weight);
    token.write(chosen_rewards, better * beta);
    token.write(rejected_rewards, worse * beta);
  }
};

struct preference_program {
  using accumulator = preference_accumulator;
  preference_formula settings;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, const loss_weights& weights,
                                    accumulator& all) const noexcept {
    preference_formula formula = settings;
    formula.grad_weight = weights.for_gradient(row.live());
    const auto totals = row.map(formula);
    if (!row.is_leader()) return;
    count_row(all, row, totals.flagged);
    all.sums.loss.add(weights.share(totals.sum[preference_formula::loss], row.live()));
    all.sums.correct += totals.count[preference_formula::correct];
    all.sums.chosen.add(totals.sum[preference_formula::of_chosen]);
    all.sums.rejected.add(totals.sum[preference_formula::of_rejected]);
  }
};

}  // namespace detail

/// The sums of `dpo_loss` and `pairwise_loss`, of which `reduce_stats` makes a
/// `preference_summary`.
using preference_stats = basic_stats<detail::preference_accumulator>;

template <class Space = host>
struct dpo_loss_args {
  item_input<Space> chosen;  ///< Each sequence's log-prob, from `sum_tokens`.
  item_input<Space> rejected;
  /// Give both, or neither for a loss without a reference.
  optional_operand<item_input<Space>> ref_chosen = {};
  optional_operand<item_input<Space>> ref_rejected = {};
  optional_operand<item_mask_input<Space>> mask = {};
  lockstep::normalizer normalizer;  ///< The step's pairs on all ranks, as from `count_rows`.
  optional_operand<item_output<Space>> grad_chosen = {};
  optional_operand<item_output<Space>> grad_rejected = {};
  optional_operand<item_output<Space>> chosen_rewards = {};
  optional_operand<item_output<Space>> rejected_rewards = {};
  detail::loss_stats_field<detail::preference_accumulator> stats = {};  ///< Or `loss_stats`.
  real beta = 0.1;
  dpo_objective objective = dpo_objective::sigmoid;
  real label_smoothing = 0;  ///< Below 0.5. Only `sigmoid` and `robust` have one.
  lockstep::aggregation aggregation = lockstep::aggregation::token_mean;
  real grad_scale = 1;  ///< Multiplies the gradients, and not the loss.
};

template <class Space = host>
struct pairwise_loss_args {
  item_input<Space> chosen;  ///< A score for each pair, or for each of a pair's tokens.
  item_input<Space> rejected;
  optional_operand<item_input<Space>> margins = {};
  optional_operand<item_mask_input<Space>> mask = {};
  lockstep::normalizer normalizer;  ///< From `count_rows`, or from `count_tokens` for tokens.
  optional_operand<item_output<Space>> grad_chosen = {};
  optional_operand<item_output<Space>> grad_rejected = {};
  detail::loss_stats_field<detail::preference_accumulator> stats = {};  ///< Or `loss_stats`.
  real centering = 0;  ///< The weight of (chosen + rejected)^2, which draws the scores toward 0.
  lockstep::aggregation aggregation = lockstep::aggregation::token_mean;
  real grad_scale = 1;  ///< Multiplies the gradients, and not the loss.
};

inline namespace LOCKSTEP_BUILD {

/// DPO's loss and its relatives, for one micro-batch of pairs.
///
///   chosen, rejected, ref_chosen, ref_rejected (batch) -> grad_chosen, grad_rejected (batch)
///
/// It adds its share of the step's loss to `stats`, and does not communicate. An output may be an
/// input.
template <executor Exec>
void dpo_loss(Exec& exec, const dpo_loss_args<detail::space_of<Exec>>& args,
              call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"dpo_loss", site};
  if (args.ref_chosen.present != args.ref_rejected.present) {
    call.refuse(args.ref_chosen.present ? "ref_rejected" : "ref_chosen", "missing",
                "give both of the reference's log-probs, or neither");
  }
  const bool is_robust = args.objective == dpo_objective::robust;
  const bool smooths = is_robust || args.objective == dpo_objective::sigmoid;
  const double s =
      require_between(call, "label_smoothing", args.label_smoothing, 0, smooths ? 0.4999 : 0,
                      smooths ? "0 or more, and less than 0.5" : "0 with this objective");
  row_checker check(call, engine_of(exec).probe());
  const token_array chosen = check.take("chosen", args.chosen);
  const row_params params{
      check.rows(),
      check.take("mask", args.mask),
      {chosen, check.take("rejected", args.rejected), check.take("ref_chosen", args.ref_chosen),
       check.take("ref_rejected", args.ref_rejected)},
      {check.take("grad_chosen", args.grad_chosen), check.take("grad_rejected", args.grad_rejected),
       check.take("chosen_rewards", args.chosen_rewards),
       check.take("rejected_rewards", args.rejected_rewards)}};
  const preference_formula formula{{},
                                   args.objective,
                                   static_cast<float>(require_positive(call, "beta", args.beta)),
                                   static_cast<float>(is_robust ? (1 - s) / (1 - 2 * s) : 1 - s),
                                   static_cast<float>(is_robust ? -s / (1 - 2 * s) : s),
                                   0,
                                   args.ref_chosen.present,
                                   false};
  run_loss(call, engine_of(exec), args, params, preference_program{formula});
}

/// The reward model's loss, softplus(-(chosen - rejected - margin)), for one micro-batch of pairs.
///
///   chosen, rejected, margins (batch) or (batch, seq) -> grad_chosen, grad_rejected, alike
///
/// It adds its share of the step's loss to `stats`, and does not communicate. An output may be an
/// input.
template <executor Exec>
void pairwise_loss(Exec& exec, const pairwise_loss_args<detail::space_of<Exec>>& args,
                   call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"pairwise_loss", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array chosen = check.take("chosen", args.chosen);
  const row_params params{check.rows(),
                          check.take("mask", args.mask),
                          {chosen, check.take("rejected", args.rejected), token_array{},
                           token_array{}, check.take("margins", args.margins)},
                          {check.take("grad_chosen", args.grad_chosen),
                           check.take("grad_rejected", args.grad_rejected)}};
  const preference_formula formula{
      {},    dpo_objective::sigmoid,
      1,     1,
      0,     static_cast<float>(require_non_negative(call, "centering", args.centering)),
      false, args.margins.present};
  run_loss(call, engine_of(exec), args, params, preference_program{formula});
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
