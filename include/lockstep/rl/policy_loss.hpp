// The policy losses: PPO's, GRPO's and their relatives.
#pragma once

#include <optional>

#include "lockstep/rl/aggregation.hpp"
#include "lockstep/rl/detail/policy_loss/types.hpp"
#include "lockstep/rl/kl.hpp"
#include "lockstep/rl/policy_objective.hpp"

namespace lockstep {

/// The sums of `policy_loss`, of which `reduce_stats` makes a `policy_summary`.
using policy_stats = basic_stats<detail::policy_accumulator>;

template <class Space = host>
struct policy_loss_args {
  token_input<Space> logprobs;
  token_input<Space> old_logprobs;  ///< On policy, give `logprobs` again.
  /// One for each token, or one for each row.
  token_or_row_input<Space> advantages;
  mask_input<Space> mask;
  lockstep::normalizer normalizer;  ///< From `count_tokens`, or a number to divide by.
  optional_operand<token_output<Space>> grad = {};  ///< With respect to `logprobs`.
  loss_stats_output<policy_stats> stats = {};
  real clip_low = 0.2;                 ///< The ratio is clipped below 1 - clip_low.
  real clip_high = 0.2;                ///< The ratio is clipped above 1 + clip_high.
  std::optional<real> dual_clip = {};  ///< Above 1. Where A < 0, the ratio counts up to this.
  /// Bounds the log-ratio on both sides, so that exp cannot overflow. Beyond it the gradient is 0.
  /// It is never more than 80, even as `std::nullopt`.
  std::optional<real> log_ratio_clamp = 20;
  ratio_level ratio = ratio_level::token;  ///< Whether a token or a row has a ratio.
  /// Importance weights, which multiply each token's loss and have no gradient.
  optional_operand<token_input<Space>> weights = {};
  lockstep::aggregation aggregation = lockstep::aggregation::token_mean;
  real grad_scale = 1;  ///< Multiplies `grad`, and not the loss: for frameworks that average.
  policy_objective objective = policy_objective::clipped;  ///< PPO's, or a relative.
  real sapo_positive = 1;                                  ///< SAPO's k where A > 0.
  real sapo_negative = 1.05;                               ///< SAPO's k where A <= 0.
  /// If given, each token's loss has `kl_weight` times its KL estimate added, without `weights`.
  optional_operand<token_input<Space>> ref_logprobs = {};
  real kl_weight = 0;  ///< For `ref_logprobs`.
  kl_estimator estimator = kl_estimator::k3;
  std::optional<real> kl_log_ratio_clamp = 20;  ///< `log_ratio_clamp` of `token_kl_args`.
  std::optional<real> kl_clamp = {};            ///< `kl_clamp` of `token_kl_args`.
  flag kl_times_ratio = false;  ///< Multiply the KL by the token's ratio, and differentiate both.
  /// If given, each token's loss has `entropy_weight` times its entropy subtracted.
  optional_operand<token_input<Space>> entropy = {};
  real entropy_weight = 0;  ///< For `entropy`.
  optional_operand<token_output<Space>> grad_entropy = {};
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
  /// From `count_rollouts`. In `seq_mean_token_mean` it replaces each row's own live tokens.
  optional_operand<row_index_input<Space>> rollout_tokens = {};
};

inline namespace LOCKSTEP_ABI {

/// The policy's loss for one micro-batch:
/// weights * objective + kl_weight * KL - entropy_weight * entropy.
///
///   logprobs, old_logprobs, advantages, mask (batch, seq) -> grad, grad_entropy (batch, seq)
///
/// It adds its share of the step's loss to `stats`, and communicates only in a `context`. The
/// gradient is 0 at masked tokens; exactly on a bound, a token is not clipped. An output may be an
/// input.
template <executor Exec>
void policy_loss(Exec& exec, const policy_loss_args<typename Exec::space>& args,
                 call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

/// What `reduce_stats` makes of `policy_stats`. All but the loss are over live tokens, and 0 if
/// there are none. x is a token's log-ratio.
struct policy_summary : batch_counts {
  double loss = 0;
  double clip_fraction = 0;       ///< The sum of the next two.
  double clip_low_fraction = 0;   ///< A < 0 and r < 1 - clip_low
  double clip_high_fraction = 0;  ///< A > 0 and r > 1 + clip_high
  double dual_clip_fraction = 0;  ///< A < 0 and r > dual_clip
  double approx_kl_k1 = 0;        ///< The mean of -x.
  double approx_kl_k2 = 0;        ///< The mean of x^2 / 2.
  double approx_kl_k3 = 0;        ///< The mean of exp(x) - 1 - x.
  double ratio_mean = 0;          ///< The mean of exp(x).
  double ratio_min = 0;
  double ratio_max = 0;
  double row_clip_low_fraction = 0;  ///< This and the next: the share of rows with such a token.
  double row_clip_high_fraction = 0;
  double cispo_clip_fraction = 0;  ///< With CISPO, r outside its bounds, whatever A is.
  double kl_per_token = 0;         ///< The mean of the KL term, before its weight.
  double kl_per_row = 0;           ///< The mean over rows of each row's sum of the KL term.
  double entropy = 0;              ///< The mean of the `entropy` that was given.
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/policy_loss/impl.hpp"
#endif
