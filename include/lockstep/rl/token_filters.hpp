// Loss weights for `policy_loss`: normalised ones, none for stale rows, or a top quantile of
// tokens.
#pragma once

#include <optional>
#include <string_view>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/rl/context_shard.hpp"
#include "lockstep/rl/row_values.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

template <class Space = host>
struct normalize_weights_args {
  token_input<Space> weights;  ///< As from `importance_weights`.
  mask_input<Space> mask;
  token_output<Space> out;  ///< It may be `weights`.
  /// Take the mean over rows of each row's mean, for weights of sequences.
  flag mean_of_rows = false;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
};

inline namespace LOCKSTEP_ABI {

/// Divides weights by their mean over all ranks, unless that is 0. One collective.
///
///   weights, mask (batch, seq) -> out (batch, seq)
template <executor Exec>
void normalize_weights(Exec& exec, communicator& comm,
                       const normalize_weights_args<typename Exec::space>& args,
                       call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct drop_stale_rows_args {
  token_input<Space> logprobs;
  token_input<Space> rollout_logprobs;  ///< The inference engine's.
  row_input<Space> advantages;          ///< One for each row.
  mask_input<Space> mask;
  optional_operand<token_input<Space>> weights = {};  ///< By default 1.
  token_output<Space> out;                            ///< For the `weights` of `policy_loss`.
  real limit;                                         ///< Of a row's mean log-ratio.
  flag skip_nan = false;  ///< A NaN in `rollout_logprobs` adds 0 to its row's mean.
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
};

inline namespace LOCKSTEP_ABI {

/// Gives 0 to each row whose advantage is negative and whose mean of rollout_logprob - logprob is
/// above `limit`, and to the others their `weights`. It communicates only in a `context`.
///
///   logprobs, rollout_logprobs, mask, weights (batch, seq), advantages (batch) -> out (batch, seq)
template <executor Exec>
void drop_stale_rows(Exec& exec, const drop_stale_rows_args<typename Exec::space>& args,
                     call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct keep_above_quantile_args {
  token_input<Space> values;  ///< Such as the entropy.
  mask_input<Space> mask;
  optional_operand<token_input<Space>> weights = {};  ///< By default 1.
  token_output<Space> out;                            ///< For the `weights` of `policy_loss`.
  real quantile;                                      ///< 0.8 keeps the top fifth.
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// Gives 0 to the tokens whose value is below the quantile of all ranks' finite live values, and to
/// the others their `weights`. Returns the least value kept, or 0 if there are none.
///
///   values, mask, weights (batch, seq) -> out (batch, seq)
///
/// One collective, of three rounds of 16 KiB. It waits for a device in each.
template <executor Exec>
double keep_above_quantile(Exec& exec, communicator& comm,
                           const keep_above_quantile_args<typename Exec::space>& args,
                           call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/token_filters/impl.hpp"
#endif
