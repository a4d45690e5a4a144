// Log-probs and entropy from logits, and the gradient back to them.
#pragma once

#include <optional>
#include <string_view>

#include "lockstep/embed/bounded_indices.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/operands.hpp"
#include "lockstep/tensor/tensor.hpp"

namespace lockstep {

/// Each token's log-sum-exp, as a double, with the axes of `token_output`.
template <class Space>
using logsumexp_output =
    detail::field<Space, detail::holds::doubles, detail::per::token, detail::use::write>;

/// What a forward call wrote to its `logsumexp_output`.
template <class Space>
using logsumexp_input =
    detail::field<Space, detail::holds::doubles, detail::per::token, detail::use::read>;

template <class Space = host>
struct token_logprobs_args {
  bounded_input<Space> tokens;  ///< The token to score at each position. No shift.
  optional_operand<mask_input<Space>> mask = {};
  token_output<Space> logprobs;
  optional_operand<token_output<Space>> entropy = {};
  /// For `token_logprobs_grad`. It is double: a float would lose digits to logits near -100.
  optional_operand<logsumexp_output<Space>> logsumexp = {};
  real temperature = 1;                      ///< Logits are divided by it. Give the sampler's.
  std::optional<integer> ignore_index = {};  ///< A token, such as -100, that counts as masked.
  /// Throw for a live row that holds NaN or +inf, or only -inf, instead of giving NaN for it.
  flag refuse_non_finite = false;
  std::string_view name = "vocabulary";  ///< What errors call the vocabulary.
  /// The set that each token was drawn from, such as `sample_tokens` gives.
  optional_operand<choice_index_input<Space>> kept = {};
};

inline namespace LOCKSTEP_ABI {

/// The log-probability of each token under its row of logits, and that row's entropy.
///
///   logits (batch, seq, vocab), tokens (batch, seq) -> logprobs, entropy (batch, seq)
///
/// Each live row is read once and a masked one never; a masked position gets 0. A logit of -inf has
/// probability 0. A row's bits depend only on its values and dtype. Throws `index_error`, before
/// writing anything, for a live token outside the vocabulary. On a device that position gets
/// zeros, and the executor throws the error later.
///
/// With `kept`, all three outputs are those of the softmax over that set, and only its logits are
/// read. A set may have any order, and negative entries as padding; a repeat counts once. A live
/// token that is not in its set is an `argument_error`.
template <executor Exec, class Logits>
void token_logprobs(Exec& exec, Logits&& logits,
                    const token_logprobs_args<typename Exec::space>& args,
                    call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct token_logprobs_grad_args {
  bounded_input<Space> tokens;
  optional_operand<mask_input<Space>> mask = {};
  /// The loss's gradient with respect to the log-probs and to the entropy. Give at least one.
  optional_operand<token_input<Space>> grad_logprobs = {};
  optional_operand<token_input<Space>> grad_entropy = {};
  /// From the forward call; with it the gradient takes one pass. `grad_entropy` then needs both.
  optional_operand<logsumexp_input<Space>> saved_logsumexp = {};
  optional_operand<token_input<Space>> saved_entropy = {};
  /// In the logits' dtype. It may be the logits themselves.
  logits_output<Space> grad;
  /// If nothing was saved, the same read of the logits can give the forward results too.
  optional_operand<token_output<Space>> logprobs = {};
  optional_operand<token_output<Space>> entropy = {};
  real temperature = 1;
  std::optional<integer> ignore_index = {};
  std::string_view name = "vocabulary";
  optional_operand<choice_index_input<Space>> kept = {};
};

inline namespace LOCKSTEP_ABI {

/// The gradient of a loss with respect to the logits of `token_logprobs`.
///
///   logits (batch, seq, vocab), grad_logprobs, grad_entropy (batch, seq) -> grad, as the logits
///
/// Give it the forward call's tokens, mask, temperature, ignore index and kept sets. Masked rows,
/// and rows whose incoming gradients are 0, get zeros and are not read. Probabilities under 2e-28
/// count as 0.
template <executor Exec, class Logits>
void token_logprobs_grad(Exec& exec, Logits&& logits,
                         const token_logprobs_grad_args<typename Exec::space>& args,
                         call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#include "lockstep/rl/detail/logprobs/wrappers.hpp"

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/logprobs/impl.hpp"
#endif
