// Log-probs and entropy straight from hidden states and the output weight. The logits exist only a
// tile at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "lockstep/core/arguments.hpp"
#include "lockstep/embed/embed.hpp"
#include "lockstep/embed/vocab_shard.hpp"
#include "lockstep/rl/logprobs.hpp"
#include "lockstep/rl/matrix_product.hpp"
#include "lockstep/rl/soft_cap.hpp"

namespace lockstep {

/// The default of `workspace_bytes`: 128 MiB.
inline constexpr std::int64_t default_linear_workspace_bytes = std::int64_t{128} << 20;

/// Float, bf16 or f16, with axes (vocab).
template <class Space>
using bias_input =
    detail::field<Space, detail::holds::reals, detail::per::vocab, detail::use::read>;

/// The types and axes of `bias_input`.
template <class Space>
using bias_output =
    detail::field<Space, detail::holds::reals, detail::per::vocab, detail::use::write>;

template <class Space = host>
struct linear_logprobs_args {
  /// (vocab, feature), in the hidden states' dtype.
  table_input<Space> weight;
  required_argument<product_function> product;
  bounded_input<Space> tokens;
  optional_operand<mask_input<Space>> mask = {};
  token_output<Space> logprobs;
  optional_operand<token_output<Space>> entropy = {};
  optional_operand<logsumexp_output<Space>> logsumexp = {};  ///< For the gradient.
  real temperature = 1;
  std::optional<integer> ignore_index = {};
  std::optional<real> soft_cap = {};  ///< Applied to the logits before the temperature.
  /// The executor keeps the workspace for later calls.
  integer workspace_bytes = default_linear_workspace_bytes;
  /// If given, a device works on this many tokens, and the host does not wait to count the live
  /// ones.
  std::optional<integer> most_live_tokens = {};
  std::optional<vocab_shard> shard = {};  ///< Give it if `weight` is a tensor-parallel shard.
  std::string_view name = "vocabulary";   ///< What errors call the vocabulary.
  std::string_view label = {};  ///< With a shard, it is compared in place of the file and line.
  /// One for each row of `weight`, in its dtype.
  optional_operand<bias_input<Space>> bias = {};
  real logit_scale = 1;  ///< Above 0. It multiplies the logits after the bias, and before the cap.
  /// As in `token_logprobs`. Only the sets' rows of `weight` are read, and not by `product`.
  optional_operand<choice_index_input<Space>> kept = {};
};

inline namespace LOCKSTEP_ABI {

/// `token_logprobs` of the logits hidden * weight^T + bias, which are never stored.
///
///   hidden (batch, seq, feature), weight (vocab, feature), tokens (batch, seq)
///   -> logprobs, entropy (batch, seq)
///
/// Only live tokens are multiplied. With a `shard` it is one collective, as `sharded_logprobs` is.
/// It throws `index_error` as `token_logprobs` does.
template <executor Exec, class Hidden>
void linear_logprobs(Exec& exec, Hidden&& hidden,
                     const linear_logprobs_args<typename Exec::space>& args,
                     call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

/// Give the arguments of the forward call, and its outputs.
template <class Space = host>
struct linear_logprobs_grad_args {
  table_input<Space> weight;
  required_argument<product_function> product;
  bounded_input<Space> tokens;
  optional_operand<mask_input<Space>> mask = {};
  /// The loss's gradient with respect to the log-probs and to the entropy. Give at least one.
  optional_operand<token_input<Space>> grad_logprobs = {};
  optional_operand<token_input<Space>> grad_entropy = {};
  logsumexp_input<Space> saved_logsumexp;
  optional_operand<token_input<Space>> saved_entropy = {};  ///< For `grad_entropy`.
  /// Any of the three float types. It may be the hidden states themselves.
  optional_operand<feature_output<Space>> grad_hidden = {};
  /// In the weight's dtype, or f32.
  optional_operand<table_output<Space>> grad_weight = {};
  flag accumulate = false;  ///< Add to `grad_weight`, instead of overwriting it.
  real temperature = 1;
  std::optional<integer> ignore_index = {};
  std::optional<real> soft_cap = {};
  integer workspace_bytes = default_linear_workspace_bytes;
  std::optional<integer> most_live_tokens = {};
  std::optional<vocab_shard> shard = {};
  std::string_view name = "vocabulary";
  optional_operand<bias_input<Space>> bias = {};
  real logit_scale = 1;
  /// In the weight's dtype, or f32. `accumulate` applies to it too.
  optional_operand<bias_output<Space>> grad_bias = {};
  optional_operand<choice_index_input<Space>> kept = {};
};

inline namespace LOCKSTEP_ABI {

/// The gradients of a loss with respect to the operands of `linear_logprobs`. It computes each tile
/// of logits again, and passes over tokens that are masked or whose incoming gradients are 0.
///
///   hidden, weight, grad_logprobs, grad_entropy -> grad_hidden, grad_weight, grad_bias
///
/// It does not communicate: with a `shard`, sum `grad_hidden` over the group afterwards.
template <executor Exec, class Hidden>
void linear_logprobs_grad(Exec& exec, Hidden&& hidden,
                          const linear_logprobs_grad_args<typename Exec::space>& args,
                          call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#include "lockstep/rl/detail/linear_logprobs/wrappers.hpp"

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/linear_logprobs/impl.hpp"
#endif
