// Per-token rewards from scores and a KL penalty.
#pragma once

#include <optional>

#include "lockstep/rl/context_shard.hpp"
#include "lockstep/rl/detail/kl_rewards/types.hpp"
#include "lockstep/rl/kl.hpp"
#include "lockstep/rl/stats.hpp"

namespace lockstep {

/// Which position receives a row's score.
enum class score_placement : bool {
  last_token,  ///< The last live one.
  /// The masked one after it, if the row has room. `gae` then needs a mask that covers it.
  after_last_token,
};

/// The sums of `kl_rewards`, of which `reduce_stats` makes a `reward_summary`.
using reward_stats = basic_stats<detail::reward_accumulator>;

template <class Space = host>
struct kl_rewards_args {
  token_input<Space> logprobs;  ///< Of the policy that made the rollout.
  token_input<Space> ref_logprobs;
  optional_operand<row_input<Space>> scores = {};          ///< One for each row.
  optional_operand<token_input<Space>> token_scores = {};  ///< Added token by token.
  mask_input<Space> mask;
  token_output<Space> rewards;  ///< For `gae`.
  stats_output<reward_stats> stats = {};
  real beta;  ///< The weight of the KL penalty.
  kl_estimator estimator = kl_estimator::k1;
  std::optional<real> log_ratio_clamp = 20;                 ///< As in `token_kl_args`.
  std::optional<real> kl_clamp = {};                        ///< As in `token_kl_args`.
  std::optional<real> score_clip = {};                      ///< Bounds `scores` on both sides.
  score_placement placement = score_placement::last_token;  ///< Which position gets the score.
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
};

inline namespace LOCKSTEP_ABI {

/// reward = -beta * kl + token_score, plus the row's score at its last live token.
///
///   logprobs, ref_logprobs, mask (batch, seq), scores (batch) -> rewards (batch, seq)
///
/// Masked positions get 0, and a row with no live token gets no score. It communicates only in
/// a `context`.
template <executor Exec>
void kl_rewards(Exec& exec, const kl_rewards_args<typename Exec::space>& args,
                call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

/// What `reduce_stats` makes of `reward_stats`. Rows without a live token count in none of these.
/// Trainers feed their KL controllers different means, which differ by a factor of the length.
struct reward_summary : batch_counts {
  double kl_per_token = 0;      ///< The mean over tokens.
  double kl_per_row = 0;        ///< The mean over rows of each row's sum.
  double kl_per_row_token = 0;  ///< The mean over rows of each row's mean.
  double score = 0;             ///< The mean over rows of the clipped score and the token scores.
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/kl_rewards/impl.hpp"
#endif
