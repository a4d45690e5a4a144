// Any per-token term, such as an entropy bonus or a KL penalty, as a globally normalised loss.
#pragma once

#include "lockstep/rl/aggregation.hpp"

namespace lockstep {

template <class Space = host>
struct aggregate_loss_args {
  token_input<Space> losses;  ///< Each token's term.
  mask_input<Space> mask;
  lockstep::normalizer normalizer;  ///< From `count_tokens`, or a number to divide by.
  optional_operand<token_output<Space>> grad = {};  ///< With respect to `losses`.
  stats_output<loss_stats> stats = {};
  lockstep::aggregation aggregation = lockstep::aggregation::token_mean;
  real grad_scale = 1;                        ///< Multiplies `grad`, and not the loss.
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
  /// From `count_rollouts`. In `seq_mean_token_mean` it replaces each row's own live tokens.
  optional_operand<row_index_input<Space>> rollout_tokens = {};
};

inline namespace LOCKSTEP_ABI {

/// Adds this micro-batch's share of the masked mean of `losses` to `stats`, and writes each token's
/// weight in it to `grad`. Without a `context` it does not communicate.
///
///   losses (batch, seq), mask (batch, seq) -> grad (batch, seq)
template <executor Exec>
void aggregate_loss(Exec& exec, const aggregate_loss_args<typename Exec::space>& args,
                    call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/aggregate_loss/impl.hpp"
#endif
