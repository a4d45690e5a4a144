// The exact KL divergence between two rows of logits, over the whole vocabulary.
#pragma once

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

template <class Space = host>
struct full_kl_args {
  logits_input<Space> ref_logits;  ///< Over the same vocabulary.
  optional_operand<mask_input<Space>> mask = {};
  optional_operand<token_output<Space>> kl = {};
  /// The loss's gradient with respect to `kl`. By default 1.
  optional_operand<token_input<Space>> grad_kl = {};
  /// With respect to the logits. It may be either set of logits.
  optional_operand<logits_output<Space>> grad = {};
  real temperature = 1;  ///< Both sets are divided by it.
};

inline namespace LOCKSTEP_ABI {

/// KL(softmax(logits) || softmax(ref_logits)) over the whole vocabulary, and its gradient.
///
///   logits, ref_logits (batch, seq, vocab), grad_kl (batch, seq) -> kl (batch, seq), grad
///
/// A masked token is not read, and gets zeros. A logit of -inf adds nothing; one that only the
/// reference has makes the KL infinite. Probabilities under 2e-28 count as 0. If either row has
/// NaN, or only -inf, the KL and the whole of its gradient are NaN.
template <executor Exec>
void full_kl(Exec& exec, const logits_input<typename Exec::space>& logits,
             const full_kl_args<typename Exec::space>& args, call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/full_kl/impl.hpp"
#endif
