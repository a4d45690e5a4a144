// The soft cap on logits, cap * tanh(z / cap), of models such as Gemma 2.
#pragma once

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

template <class Space = host>
struct soft_cap_args {
  optional_operand<mask_input<Space>> mask = {};
  logits_output<Space> out;  ///< It may be the logits.
  real cap;                  ///< Above 0.
};

inline namespace LOCKSTEP_ABI {

/// cap * tanh(logits / cap). A masked token is not read, and gets zeros.
///
///   logits (batch, seq, vocab) -> out (batch, seq, vocab)
template <executor Exec>
void soft_cap(Exec& exec, const logits_input<typename Exec::space>& logits,
              const soft_cap_args<typename Exec::space>& args, call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct soft_cap_grad_args {
  optional_operand<mask_input<Space>> mask = {};
  logits_input<Space> grad_out;  ///< The gradient of `soft_cap`'s `out`.
  logits_output<Space> grad;     ///< It may be either input.
  real cap;                      ///< The forward call's.
};

inline namespace LOCKSTEP_ABI {

/// The gradient of `soft_cap`, from its output.
///
///   capped, grad_out (batch, seq, vocab) -> grad (batch, seq, vocab)
template <executor Exec>
void soft_cap_grad(Exec& exec, const logits_input<typename Exec::space>& capped,
                   const soft_cap_grad_args<typename Exec::space>& args,
                   call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/soft_cap/impl.hpp"
#endif
