// Distillation from a teacher's k likeliest tokens, with all other tokens as one more outcome.
#pragma once

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

template <class Space = host>
struct top_k_divergence_args {
  /// The student's log-probs at the teacher's tokens, as `logprobs_at` gives them.
  choice_input<Space> logprobs;
  /// Over the whole vocabulary, not renormalised, and at the same temperature.
  choice_input<Space> teacher_logprobs;
  /// The entry of a negative one is padding, and is left out. So is a repeat of an earlier one.
  /// Without them, all entries count.
  optional_operand<choice_index_input<Space>> tokens = {};
  optional_operand<mask_input<Space>> mask = {};
  optional_operand<token_output<Space>> divergence = {};
  /// The loss's gradient with respect to `divergence`. By default 1.
  optional_operand<token_input<Space>> grad_divergence = {};
  /// With respect to `logprobs`, for `logprobs_at_grad`. It may be either set of log-probs.
  optional_operand<choice_output<Space>> grad = {};
  real beta = 0;  ///< As in `full_divergence_args`: 0 is the forward KL, and 1 the reverse.
};

inline namespace LOCKSTEP_ABI {

/// The divergence between a student and a teacher over k + 1 outcomes: k different tokens, and the
/// rest of the vocabulary. It is never negative, and at most `full_divergence`'s.
///
///   logprobs, teacher_logprobs (batch, seq, choice) -> divergence (batch, seq), grad
///
/// A masked token is not read, and gets zeros. Equal log-probs give exactly 0, and a gradient of 0.
/// Float log-probs cannot tell a rest under 1e-7, so it counts as 1e-7, as in TRL. If either list
/// has NaN, or its probabilities add up to more than 1.05, the divergence and its gradient are NaN.
template <executor Exec>
void top_k_divergence(Exec& exec, const top_k_divergence_args<typename Exec::space>& args,
                      call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/top_k_divergence/impl.hpp"
#endif
