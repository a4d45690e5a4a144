// Losses on pairs of a chosen and a rejected answer: DPO's, and the reward model's.
#pragma once

#include "lockstep/rl/aggregation.hpp"
#include "lockstep/rl/detail/preference_loss/types.hpp"
#include "lockstep/rl/dpo_objective.hpp"

namespace lockstep {

/// The sums of `dpo_loss` and `pairwise_loss`, of which `reduce_stats` makes a
/// `preference_summary`.
using preference_stats = basic_stats<detail::preference_accumulator>;

template <class Space = host>
struct dpo_loss_args {
  item_input<Space> chosen;  ///< Each sequence's log-prob, from `sum_tokens`.
  item_input<Space> rejected;
  /// Give both, or neither for a loss without a reference.
  optional_operand<item_input<Space>> ref_chosen = {};
  /// The reference's log-prob of the rejected answer.
  optional_operand<item_input<Space>> ref_rejected = {};
  optional_operand<item_mask_input<Space>> mask = {};
  lockstep::normalizer normalizer;  ///< The step's pairs on all ranks, as from `count_rows`.
  optional_operand<item_output<Space>> grad_chosen = {};
  optional_operand<item_output<Space>> grad_rejected = {};
  optional_operand<item_output<Space>> chosen_rewards = {};  ///< beta * (chosen - ref_chosen).
  /// beta * (rejected - ref_rejected).
  optional_operand<item_output<Space>> rejected_rewards = {};
  loss_stats_output<preference_stats> stats = {};
  real beta = 0.1;                                   ///< DPO's weight of the implicit KL penalty.
  dpo_objective objective = dpo_objective::sigmoid;  ///< DPO's, or a relative.
  real label_smoothing = 0;  ///< Below 0.5. Only `sigmoid` and `robust` have one.
  lockstep::aggregation aggregation = lockstep::aggregation::token_mean;
  real grad_scale = 1;  ///< Multiplies the gradients, and not the loss.
};

inline namespace LOCKSTEP_ABI {

/// DPO's loss and its relatives, for one micro-batch of pairs.
///
///   chosen, rejected, ref_chosen, ref_rejected (batch) -> grad_chosen, grad_rejected (batch)
///
/// It adds its share of the step's loss to `stats`, and does not communicate. An output may be an
/// input.
template <executor Exec>
void dpo_loss(Exec& exec, const dpo_loss_args<typename Exec::space>& args,
              call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct pairwise_loss_args {
  item_input<Space> chosen;  ///< A score for each pair, or for each of a pair's tokens.
  item_input<Space> rejected;
  optional_operand<item_input<Space>> margins = {};  ///< By default 0.
  optional_operand<item_mask_input<Space>> mask = {};
  lockstep::normalizer normalizer;  ///< From `count_rows`, or from `count_tokens` for tokens.
  optional_operand<item_output<Space>> grad_chosen = {};
  optional_operand<item_output<Space>> grad_rejected = {};
  loss_stats_output<preference_stats> stats = {};
  real centering = 0;  ///< The weight of (chosen + rejected)^2, which draws the scores toward 0.
  lockstep::aggregation aggregation = lockstep::aggregation::token_mean;
  real grad_scale = 1;                        ///< Multiplies the gradients, and not the loss.
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
  /// From `count_rollouts`. In `seq_mean_token_mean` it replaces each row's own live tokens.
  optional_operand<row_index_input<Space>> rollout_tokens = {};
};

inline namespace LOCKSTEP_ABI {

/// The reward model's loss, softplus(-(chosen - rejected - margin)), for one micro-batch of pairs.
///
///   chosen, rejected, margins (batch) or (batch, seq) -> grad_chosen, grad_rejected, alike
///
/// It adds its share of the step's loss to `stats`, and communicates only in a `context`. An output
/// may be an input.
template <executor Exec>
void pairwise_loss(Exec& exec, const pairwise_loss_args<typename Exec::space>& args,
                   call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

/// What `reduce_stats` makes of `preference_stats`. A pair counts as a token. DPO's rewards are
/// beta * (logprob - ref_logprob).
struct preference_summary : batch_counts {
  double loss = 0;
  double accuracy = 0;       ///< The share of pairs whose chosen reward is the larger.
  double chosen_reward = 0;  ///< The mean over pairs.
  double rejected_reward = 0;
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/preference_loss/impl.hpp"
#endif
