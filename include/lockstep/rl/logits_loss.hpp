// A loss and its gradient with respect to the logits, in one call.
#pragma once

#include <string_view>

#include "lockstep/rl/logprobs.hpp"
#include "lockstep/rl/policy_loss.hpp"

namespace lockstep {

template <class Space>
struct custom_loss_args;

/// The mask is the loss's.
template <class Space = host>
struct logits_loss_args {
  bounded_input<Space> tokens;   ///< The token to score at each position. No shift.
  token_output<Space> logprobs;  ///< Give the same tensor to the loss.
  /// Give the same tensor to the loss, if that has an entropy term.
  optional_operand<token_output<Space>> entropy = {};
  logits_output<Space> grad;  ///< In the logits' dtype. It may be the logits themselves.
  real temperature = 1;
  std::string_view name = "vocabulary";                   ///< What errors call the vocabulary.
  optional_operand<choice_index_input<Space>> kept = {};  ///< As in `token_logprobs`.
};

inline namespace LOCKSTEP_ABI {

/// `token_logprobs`, `policy_loss` and `token_logprobs_grad` in one call, with their results bit
/// for bit. In 16 bits, the last place of `grad` may be either that with `saved_logsumexp` or that
/// without.
///
///   logits (batch, seq, vocab), tokens (batch, seq) -> logprobs, entropy, and grad as the logits
///
/// `loss.logprobs` must be `args.logprobs`, and `loss.entropy`, if given, `args.entropy`. On
/// policy, `loss.old_logprobs` may be `args.logprobs` too. `loss.grad` and `loss.grad_entropy` are
/// not needed. The arguments of all three calls are checked before anything is written.
///
/// The CPU reads each row of logits from memory once. It runs the three calls' kernels in turn, as
/// a device always does, for `kept` sets, for a sequence-level ratio, and for
/// `seq_mean_token_mean` over cut rows.
template <executor Exec, class Logits>
void logits_loss(Exec& exec, Logits&& logits, const logits_loss_args<typename Exec::space>& args,
                 const policy_loss_args<typename Exec::space>& loss,
                 call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

inline namespace LOCKSTEP_BUILD {

/// The same with `custom_loss`, whose header the file must include. `loss.input` must be
/// `args.logprobs`. If one of `loss.others` is `args.entropy`, the gradient passes through it too.
template <executor Exec, class Logits, class Loss>
void logits_loss(Exec& exec, Logits&& logits, const logits_loss_args<typename Exec::space>& args,
                 const Loss& function, const custom_loss_args<typename Exec::space>& loss,
                 call_site site = call_site::here());

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep

#include "lockstep/rl/detail/logits_loss/wrappers.hpp"

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/logits_loss/impl.hpp"
#endif
