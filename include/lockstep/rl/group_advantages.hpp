// Advantages without a critic: each score against those of the same prompt.
#pragma once

#include <optional>
#include <string_view>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/rl/group_baseline.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

template <class Space = host>
struct group_advantages_args {
  row_input<Space> scores;  ///< NaN means "not scored".
  /// Any number for each row. Rows with the same number are a group, on whichever ranks they are.
  optional_operand<row_index_input<Space>> groups = {};
  /// In the place of `groups`: runs of this many rows, with the ranks' rows in rank order.
  std::optional<integer> group_size = {};
  row_output<Space> advantages;                        ///< It may be `scores`.
  optional_operand<row_mask_output<Space>> flat = {};  ///< 1 if the group's scores are equal.
  group_baseline baseline = group_baseline::mean;      ///< What is subtracted from a score.
  group_scale scale = group_scale::group;              ///< Which deviation divides the difference.
  real eps = 1e-6;                                     ///< Added to that deviation.
  flag keep_lone_scores = false;  ///< A group of one has mean 0 and deviation 1, as in verl.
  std::string_view label = {};    ///< If given, it is compared in place of the file and line.
  /// Any number for each row. Rows with the same number are one rollout, on whichever ranks, and
  /// count once. They must have the same score, and the same number in `groups`.
  optional_operand<row_index_input<Space>> rollouts = {};
};

inline namespace LOCKSTEP_ABI {

/// (score - baseline) / (deviation + eps), for GRPO, Dr. GRPO and RLOO.
///
///   scores, groups (batch) -> advantages, flat (batch)
///
/// One collective; a rank may have no rows. The bits do not depend on the rows' order or ranks. A
/// group of equal scores gives exactly 0. A NaN score gets 0 and counts in nothing; an infinite one
/// gives its group NaN.
template <executor Exec>
void group_advantages(Exec& exec, communicator& comm,
                      const group_advantages_args<typename Exec::space>& args,
                      call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/group_advantages/impl.hpp"
#endif
