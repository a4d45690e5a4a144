// PPO's clipped value loss.
#pragma once

#include <optional>

#include "lockstep/reduce/moments.hpp"
#include "lockstep/rl/aggregation.hpp"
#include "lockstep/rl/detail/value_loss/types.hpp"

namespace lockstep {

/// The sums of `value_loss`, of which `reduce_stats` makes a `value_summary`.
using value_stats = basic_stats<detail::value_accumulator>;

template <class Space = host>
struct value_loss_args {
  token_input<Space> values;  ///< The critic's, now.
  /// The critic's values at rollout time. Only a `clip` needs them.
  optional_operand<token_input<Space>> old_values = {};
  token_input<Space> returns;  ///< The targets, as from `gae`.
  mask_input<Space> mask;
  lockstep::normalizer normalizer;  ///< From `count_tokens`, or a number to divide by.
  optional_operand<token_output<Space>> grad = {};  ///< With respect to `values`.
  loss_stats_output<value_stats> stats = {};
  std::optional<real> clip = 0.2;  ///< `std::nullopt` gives the plain squared error.
  lockstep::aggregation aggregation = lockstep::aggregation::token_mean;
  real grad_scale = 1;  ///< Multiplies `grad`, and not the loss: the critic's weight goes here.
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
  /// From `count_rollouts`. In `seq_mean_token_mean` it replaces each row's own live tokens.
  optional_operand<row_index_input<Space>> rollout_tokens = {};
};

inline namespace LOCKSTEP_ABI {

/// PPO's loss, max((v - R)^2, (clamp(v, old - clip, old + clip) - R)^2) / 2, for one micro-batch.
///
///   values, old_values, returns, mask (batch, seq) -> grad (batch, seq)
///
/// It adds its share of the step's loss to `stats`, and communicates only in a `context`. The
/// gradient is 0 at masked tokens, and where the clipped error is strictly the larger. `grad` may
/// be an input.
template <executor Exec>
void value_loss(Exec& exec, const value_loss_args<typename Exec::space>& args,
                call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

/// The distribution of an operand over the live tokens. The variance is divided by N.
struct value_spread {
  double mean = 0;
  double std = 0;
  double min = 0;
  double max = 0;
};

/// What `reduce_stats` makes of `value_stats`. All but the loss are over live tokens, and 0 if
/// there are none.
struct value_summary : batch_counts {
  double loss = 0;
  double clip_fraction = 0;
  double mean_squared_error = 0;
  /// 1 - Var(returns - values) / Var(returns); 0 if the returns do not vary.
  double explained_variance = 0;
  value_spread values;
  value_spread returns;
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/value_loss/impl.hpp"
#endif
