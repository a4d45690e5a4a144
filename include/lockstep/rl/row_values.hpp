// `sum_tokens` reduces each row's tokens to one value, and `spread_to_tokens` broadcasts it back.
// Each is the other's gradient.
#pragma once

#include <optional>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/rl/context_shard.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

template <class Space = host>
struct sum_tokens_args {
  token_input<Space> values;  ///< One for each token.
  mask_input<Space> mask;
  row_output<Space> out;                      ///< One for each row.
  flag mean = false;                          ///< Divide by the row's live tokens.
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
};

inline namespace LOCKSTEP_ABI {

/// Each row's sum over its live tokens, such as a sequence's log-prob. A row with none gets 0.
///
///   values, mask (batch, seq) -> out (batch)
///
/// In a `context`, every rank of the group gets the whole row's sum, with the same bits.
template <executor Exec>
void sum_tokens(Exec& exec, const sum_tokens_args<typename Exec::space>& args,
                call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct spread_to_tokens_args {
  row_input<Space> values;  ///< One for each row.
  mask_input<Space> mask;
  token_output<Space> out;                    ///< One for each token.
  flag mean = false;                          ///< Divide by the row's live tokens.
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
};

inline namespace LOCKSTEP_ABI {

/// Copies each row's value to its live tokens. Masked positions get 0.
///
///   values (batch), mask (batch, seq) -> out (batch, seq)
///
/// Only the `mean` uses a `context`, and so communicates.
template <executor Exec>
void spread_to_tokens(Exec& exec, const spread_to_tokens_args<typename Exec::space>& args,
                      call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/row_values/impl.hpp"
#endif
