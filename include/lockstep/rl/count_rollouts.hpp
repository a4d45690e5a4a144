// The counts by which a step's losses are divided, where one rollout may be several rows.
#pragma once

#include <string_view>

#include "lockstep/rl/count_tokens.hpp"

namespace lockstep {

template <class Space = host>
struct count_rollouts_args {
  mask_input<Space> mask;  ///< This rank's mask for the whole step.
  /// Any number for each row. Rows with the same number are one rollout, on whichever ranks.
  row_index_input<Space> rollouts;
  /// Gets the live tokens of each row's whole rollout, for the losses' field of this name.
  optional_operand<row_index_output<Space>> rollout_tokens = {};
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// As `count_tokens`, but the result's `rows()` is the number of rollouts with a live token. The
/// aggregations by row then weigh each rollout once, however many rows it has.
///
///   mask (batch, seq), rollouts (batch) -> rollout_tokens (batch)
///
/// One collective, in which every rank receives 16 bytes for each row of the job. Rows may be cut
/// across the ranks of `comm`.
template <executor Exec>
[[nodiscard]] token_count count_rollouts(Exec& exec, communicator& comm,
                                         const count_rollouts_args<typename Exec::space>& args,
                                         call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/rollouts/impl.hpp"
#endif
