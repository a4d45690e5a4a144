// Penalties, scaling and clipping of a row's score, before it becomes a reward.
#pragma once

#include <optional>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

template <class Space = host>
struct shape_scores_args {
  row_input<Space> scores;  ///< One for each row, as from a reward model.
  row_output<Space> out;    ///< It may be `scores`.
  /// Nonzero for a row that has an end token. The other rows' scores fall by `unended_penalty`.
  optional_operand<row_mask_input<Space>> ended = {};
  real unended_penalty = 0;  ///< For `ended`.
  /// DAPO's penalty grows from 0 to `overlong_penalty` over the last `overlong_buffer` tokens
  /// before `max_length`.
  optional_operand<row_index_input<Space>> lengths = {};
  integer max_length = 0;         ///< For `lengths`.
  integer overlong_buffer = 0;    ///< For `lengths`.
  real overlong_penalty = 0;      ///< For `lengths`.
  real divisor = 1;               ///< Such as `running_moments::scale()`.
  std::optional<real> low = {};   ///< The least result.
  std::optional<real> high = {};  ///< The largest result.
};

inline namespace LOCKSTEP_ABI {

/// clamp((score - penalties) / divisor, low, high). A NaN stays NaN. It does not communicate.
///
///   scores, ended, lengths (batch) -> out (batch)
template <executor Exec>
void shape_scores(Exec& exec, const shape_scores_args<typename Exec::space>& args,
                  call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/shape_scores/impl.hpp"
#endif
