// The mask of generated responses, up to the end-of-sequence token of their last turn.
#pragma once

#include "lockstep/core/arguments.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

template <class Space = host>
struct response_mask_args {
  index_input<Space> tokens;                            ///< The responses, without their prompts.
  required_argument<integer_list, integer> end_tokens;  ///< 1 to 16 of them.
  mask_output<Space> mask;                              ///< It may be `tokens`.
  optional_operand<row_index_output<Space>> lengths = {};  ///< Each row's, with its end token.
  optional_operand<row_mask_output<Space>> ended = {};     ///< 1 for a row that has an end token.
  /// For rows of several turns: nonzero where the model wrote the token, and 0 at a tool's output.
  optional_operand<mask_input<Space>> generated = {};
  /// With `generated`: 0 at padding. It tells a row that was cut off in a tool's output.
  optional_operand<mask_input<Space>> attention_mask = {};
};

inline namespace LOCKSTEP_ABI {

/// 1 up to and including each row's first end token, and 0 after it. So the end token is kept even
/// where it also pads.
///
///   tokens (batch, seq) -> mask (batch, seq), lengths, ended (batch)
///
/// With `generated`, a turn is a run of the model's tokens, and only the last turn stops at an end
/// token. The mask is 1 at the model's tokens up to there. `lengths` counts the tools' output too,
/// and `ended` is 1 if the last turn has an end token and `attention_mask` shows nothing after that
/// turn. `mask` may be any of the three inputs.
template <executor Exec>
void response_mask(Exec& exec, const response_mask_args<typename Exec::space>& args,
                   call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/response_mask/impl.hpp"
#endif
