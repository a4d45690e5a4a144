// Sampled estimates of the KL divergence from the policy to the reference.
#pragma once

#include <optional>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/rl/kl_estimator.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

template <class Space = host>
struct token_kl_args {
  token_input<Space> logprobs;
  token_input<Space> ref_logprobs;
  mask_input<Space> mask;
  token_output<Space> kl;
  /// Each token's own derivative with respect to its log-prob.
  optional_operand<token_output<Space>> grad = {};
  kl_estimator estimator = kl_estimator::k1;
  /// For k3 only: bounds d on both sides, so that exp cannot overflow. It is never more than 80.
  std::optional<real> log_ratio_clamp = 20;
  std::optional<real> kl_clamp = {};  ///< Bounds the estimate on both sides.
};

inline namespace LOCKSTEP_ABI {

/// Each token's KL estimate, and its derivative.
///
///   logprobs, ref_logprobs, mask (batch, seq) -> kl, grad (batch, seq)
///
/// Masked positions get 0. Where a clamp applies, the derivative is 0. A live NaN stays NaN in
/// `kl`.
template <executor Exec>
void token_kl(Exec& exec, const token_kl_args<typename Exec::space>& args,
              call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/kl/impl.hpp"
#endif
