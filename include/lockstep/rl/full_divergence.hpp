// Distillation from a teacher's logits: the forward KL, the reverse KL and the generalised JSD.
#pragma once

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

template <class Space = host>
struct full_divergence_args {
  logits_input<Space> teacher_logits;  ///< Over the same vocabulary.
  optional_operand<mask_input<Space>> mask = {};
  optional_operand<token_output<Space>> divergence = {};
  /// The loss's gradient with respect to `divergence`. By default 1.
  optional_operand<token_input<Space>> grad_divergence = {};
  /// With respect to the student's logits. It may be either set of logits.
  optional_operand<logits_output<Space>> grad = {};
  /// With p the teacher and q the student, 0 gives KL(p || q), and 1 gives KL(q || p). Between them
  /// it gives beta * KL(p || m) + (1 - beta) * KL(q || m), where m = beta * p + (1 - beta) * q.
  /// These are TRL's definitions. The JSD does not tend to the two KLs, but to 0 at both ends.
  real beta = 0;
  real temperature = 1;  ///< Both sets of logits are divided by it. The result is not rescaled.
};

inline namespace LOCKSTEP_ABI {

/// The divergence between a student's and a teacher's softmax over the whole vocabulary, and its
/// gradient.
///
///   logits, teacher_logits (batch, seq, vocab), grad_divergence (batch, seq)
///   -> divergence (batch, seq), grad
///
/// A masked token is not read, and gets zeros. Equal logits give exactly 0, and a gradient of 0. A
/// KL is infinite if only its second distribution has a logit of -inf; the JSD is always finite.
/// Probabilities under 2e-28 count as 0. If either row has NaN, or only -inf, the divergence and
/// the whole of its gradient are NaN.
template <executor Exec>
void full_divergence(Exec& exec, const logits_input<typename Exec::space>& logits,
                     const full_divergence_args<typename Exec::space>& args,
                     call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/full_divergence/impl.hpp"
#endif
