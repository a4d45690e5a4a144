// Corrections for rollouts from an inference engine whose log-probs differ from the trainer's.
#pragma once

#include <optional>

#include "lockstep/rl/context_shard.hpp"
#include "lockstep/rl/detail/importance_weights/types.hpp"
#include "lockstep/rl/stats.hpp"
#include "lockstep/rl/weight_level.hpp"

namespace lockstep {

/// What becomes of a weight outside its bounds.
enum class outside_rule : bool { truncate, zero };

/// The sums of `importance_weights`, of which `reduce_stats` makes an `importance_summary`.
using importance_stats = basic_stats<detail::importance_accumulator>;

template <class Space = host>
struct importance_weights_args {
  token_input<Space> old_logprobs;      ///< The trainer's, before the update.
  token_input<Space> rollout_logprobs;  ///< The inference engine's.
  mask_input<Space> mask;
  token_output<Space> weights;  ///< For the `weights` of `policy_loss`.
  /// The mask less the tokens outside the bounds, for rejection sampling.
  optional_operand<token_output<Space>> kept = {};
  stats_output<importance_stats> stats = {};
  weight_level level = weight_level::token;       ///< Whether a token or a row has a weight.
  real low = 0;                                   ///< The lower bound on a weight.
  std::optional<real> high = {};                  ///< The upper bound.
  outside_rule outside = outside_rule::truncate;  ///< What a weight outside them becomes.
  /// Which weight is compared with the bounds to zero, keep or count a token. By default its own.
  std::optional<weight_level> judged_by = {};
  std::optional<real> log_ratio_clamp = 20;  ///< Bounds each exponent. It is never more than 80.
  /// A NaN in `rollout_logprobs` gives its token a ratio of 1. It still counts as non-finite.
  flag skip_nan = false;
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
};

inline namespace LOCKSTEP_ABI {

/// The `weights` of `policy_loss`, which have no gradient. It communicates only in a `context`.
///
///   old_logprobs, rollout_logprobs, mask (batch, seq) -> weights, kept (batch, seq)
///
/// Masked positions get 0. An output may be an input.
template <executor Exec>
void importance_weights(Exec& exec, const importance_weights_args<typename Exec::space>& args,
                        call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

/// What `reduce_stats` makes of `importance_stats`. All are over live tokens, and 0 if there are
/// none.
struct importance_summary : batch_counts {
  double gap_mean = 0;  ///< The mean of |rho|.
  double gap_max = 0;   ///< The largest |rho|.
  double weight_mean = 0;
  double effective_fraction = 0;  ///< mean(w)^2 / mean(w^2)
  double outside_fraction = 0;    ///< The share of tokens outside the bounds.
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/importance_weights/impl.hpp"
#endif
