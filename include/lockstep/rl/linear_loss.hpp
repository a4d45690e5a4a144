// A loss and its gradients straight from hidden states and the output weight, in one call.
#pragma once

#include <optional>
#include <string_view>

#include "lockstep/rl/linear_logprobs.hpp"
#include "lockstep/rl/logits_loss.hpp"

namespace lockstep {

/// The fields are those of `linear_logprobs_args` and `linear_logprobs_grad_args`. The mask is the
/// loss's.
template <class Space = host>
struct linear_loss_args {
  table_input<Space> weight;
  required_argument<product_function> product;
  bounded_input<Space> tokens;
  token_output<Space> logprobs;  ///< Give the same tensor to the loss.
  /// Give the same tensor to the loss, if that has an entropy term.
  optional_operand<token_output<Space>> entropy = {};
  /// Any of the three float types. It may be the hidden states themselves.
  optional_operand<feature_output<Space>> grad_hidden = {};
  optional_operand<table_output<Space>> grad_weight = {};  ///< In the weight's dtype, or f32.
  flag accumulate = false;  ///< Add to `grad_weight` and `grad_bias`, instead of overwriting them.
  real temperature = 1;
  std::optional<real> soft_cap = {};
  /// 512 MiB. A block has as many tokens as this has room for, each with a whole row of logits.
  integer workspace_bytes = 4 * default_linear_workspace_bytes;
  std::optional<integer> most_live_tokens = {};
  std::string_view name = "vocabulary";
  optional_operand<bias_input<Space>> bias = {};
  real logit_scale = 1;
  optional_operand<bias_output<Space>> grad_bias = {};  ///< In the weight's dtype, or f32.
  optional_operand<choice_index_input<Space>> kept = {};
};

inline namespace LOCKSTEP_ABI {

/// `linear_logprobs`, `policy_loss` and `linear_logprobs_grad` in one call, which computes the
/// logits once: three matrix products in place of four.
///
///   hidden (batch, seq, feature), weight (vocab, feature), tokens (batch, seq)
///   -> logprobs, entropy, grad_hidden, grad_weight, grad_bias
///
/// `loss` is given as to `logits_loss`. The results are those of the three calls but for rounding,
/// and `loss.stats` gets exactly what `policy_loss` makes of the log-probs that are written.
///
/// It runs the three calls' kernels in turn for `kept` sets, for a sequence-level ratio, for
/// `seq_mean_token_mean` over cut rows, and if the workspace has no room for 128 rows of logits.
template <executor Exec, class Hidden>
void linear_loss(Exec& exec, Hidden&& hidden, const linear_loss_args<typename Exec::space>& args,
                 const policy_loss_args<typename Exec::space>& loss,
                 call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

inline namespace LOCKSTEP_BUILD {

/// The same with `custom_loss`, which is given as to `logits_loss`.
template <executor Exec, class Hidden, class Loss>
void linear_loss(Exec& exec, Hidden&& hidden, const linear_loss_args<typename Exec::space>& args,
                 const Loss& function, const custom_loss_args<typename Exec::space>& loss,
                 call_site site = call_site::here());

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep

#include "lockstep/rl/detail/linear_loss/wrappers.hpp"

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/linear_loss/impl.hpp"
#endif
