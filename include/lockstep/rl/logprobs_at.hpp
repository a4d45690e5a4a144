// Log-probs of several given tokens at each position, such as a teacher's top k, under the softmax
// over the whole vocabulary.
#pragma once

#include <optional>
#include <string_view>

#include "lockstep/rl/linear_logprobs.hpp"

namespace lockstep {

template <class Space = host>
struct logprobs_at_args {
  /// In any order, and with repeats if need be. Padding, which is negative, gets 0.
  choice_index_input<Space> tokens;
  optional_operand<mask_input<Space>> mask = {};
  choice_output<Space> logprobs;  ///< One for each of `tokens`.
  /// For the gradient. It is 0 where a list is all padding.
  optional_operand<logsumexp_output<Space>> logsumexp = {};
  real temperature = 1;
  std::optional<vocab_shard> shard = {};  ///< Give it if the logits are a tensor-parallel shard.
  std::string_view name = "vocabulary";   ///< What errors call the vocabulary.
  std::string_view label = {};  ///< With a shard, it is compared in place of the file and line.
};

/// Give the arguments of the forward call.
template <class Space = host>
struct logprobs_at_grad_args {
  choice_index_input<Space> tokens;  ///< As in `logprobs_at_args`.
  optional_operand<mask_input<Space>> mask = {};
  choice_input<Space> grad_logprobs;  ///< It is not read at padding.
  logsumexp_input<Space> saved_logsumexp;
  logits_output<Space> grad;  ///< In the logits' dtype. It may be the logits themselves.
  real temperature = 1;
  std::optional<vocab_shard> shard = {};
  std::string_view name = "vocabulary";
};

/// The fields are those of `logprobs_at_args` and `linear_logprobs_args`.
template <class Space = host>
struct linear_logprobs_at_args {
  table_input<Space> weight;
  required_argument<product_function> product;
  choice_index_input<Space> tokens;  ///< As in `logprobs_at_args`.
  optional_operand<mask_input<Space>> mask = {};
  choice_output<Space> logprobs;                             ///< One for each of `tokens`.
  optional_operand<logsumexp_output<Space>> logsumexp = {};  ///< For the gradient.
  real temperature = 1;
  std::optional<real> soft_cap = {};
  integer workspace_bytes = default_linear_workspace_bytes;
  std::optional<integer> most_live_tokens = {};
  std::optional<vocab_shard> shard = {};
  std::string_view name = "vocabulary";
  std::string_view label = {};
  optional_operand<bias_input<Space>> bias = {};
  real logit_scale = 1;
};

/// The fields are those of `logprobs_at_grad_args` and `linear_logprobs_grad_args`.
template <class Space = host>
struct linear_logprobs_at_grad_args {
  table_input<Space> weight;
  required_argument<product_function> product;
  choice_index_input<Space> tokens;  ///< As in `logprobs_at_args`.
  optional_operand<mask_input<Space>> mask = {};
  choice_input<Space> grad_logprobs;
  logsumexp_input<Space> saved_logsumexp;
  /// It may be the hidden states themselves.
  optional_operand<feature_output<Space>> grad_hidden = {};
  optional_operand<table_output<Space>> grad_weight = {};  ///< In the weight's dtype, or f32.
  flag accumulate = false;  ///< Add to `grad_weight` and `grad_bias`, instead of overwriting them.
  real temperature = 1;
  std::optional<real> soft_cap = {};
  integer workspace_bytes = default_linear_workspace_bytes;
  std::optional<integer> most_live_tokens = {};
  std::optional<vocab_shard> shard = {};
  std::string_view name = "vocabulary";
  optional_operand<bias_input<Space>> bias = {};
  real logit_scale = 1;
  optional_operand<bias_output<Space>> grad_bias = {};
};

inline namespace LOCKSTEP_ABI {

/// What `token_logprobs` would give for each of a position's tokens, from one read of its logits.
///
///   logits (batch, seq, vocab), tokens (batch, seq, choice) -> logprobs (batch, seq, choice)
///
/// A masked position gets zeros. With a `shard` it is one collective, and every rank gets the same
/// bits. It throws `index_error` as `token_logprobs` does, for a token beyond the vocabulary.
template <executor Exec>
void logprobs_at(Exec& exec, const logits_input<typename Exec::space>& logits,
                 const logprobs_at_args<typename Exec::space>& args,
                 call_site site = call_site::here());

/// The gradient of a loss with respect to the logits of `logprobs_at`. It does not communicate.
///
///   logits (batch, seq, vocab), grad_logprobs (batch, seq, choice) -> grad, as the logits
template <executor Exec>
void logprobs_at_grad(Exec& exec, const logits_input<typename Exec::space>& logits,
                      const logprobs_at_grad_args<typename Exec::space>& args,
                      call_site site = call_site::here());

/// `logprobs_at` of the logits of `linear_logprobs`, which are never stored.
template <executor Exec>
void linear_logprobs_at(Exec& exec, const feature_input<typename Exec::space>& hidden,
                        const linear_logprobs_at_args<typename Exec::space>& args,
                        call_site site = call_site::here());

/// The gradients of a loss with respect to the operands of `linear_logprobs_at`. It does not
/// communicate: with a `shard`, sum `grad_hidden` over the group afterwards.
template <executor Exec>
void linear_logprobs_at_grad(Exec& exec, const feature_input<typename Exec::space>& hidden,
                             const linear_logprobs_at_grad_args<typename Exec::space>& args,
                             call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/logprobs_at/impl.hpp"
#endif
