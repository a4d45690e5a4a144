// Distillation straight from two models' hidden states and output weights. The logits exist only
// for a block of tokens at a time.
#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/rl/linear_logprobs.hpp"

namespace lockstep {

/// The default of `linear_divergence_args::workspace_bytes`: 384 MiB.
inline constexpr std::int64_t default_divergence_workspace_bytes = std::int64_t{384} << 20;

/// Each model's logits are soft_cap(logit_scale * (hidden * weight^T + bias)). The two have one
/// vocabulary, and may differ in their features and in their dtype.
template <class Space = host>
struct linear_divergence_args {
  table_input<Space> weight;            ///< (vocab, feature), in the hidden states' dtype.
  feature_input<Space> teacher_hidden;  ///< At the same tokens as the student's.
  table_input<Space> teacher_weight;    ///< In the dtype of `teacher_hidden`.
  required_argument<product_function> product;
  optional_operand<mask_input<Space>> mask = {};
  optional_operand<token_output<Space>> divergence = {};
  /// The loss's gradient with respect to `divergence`. By default 1.
  optional_operand<token_input<Space>> grad_divergence = {};
  /// Any of the three float types. It may be the hidden states themselves.
  optional_operand<feature_output<Space>> grad_hidden = {};
  /// These two are in the weight's dtype, or f32.
  optional_operand<table_output<Space>> grad_weight = {};
  optional_operand<bias_output<Space>> grad_bias = {};
  flag accumulate = false;  ///< Add to `grad_weight` and `grad_bias`, instead of overwriting them.
  real beta = 0;  ///< As in `full_divergence_args`: 0 is the forward KL, and 1 the reverse.
  real temperature = 1;
  optional_operand<bias_input<Space>> bias = {};
  real logit_scale = 1;
  std::optional<real> soft_cap = {};
  optional_operand<bias_input<Space>> teacher_bias = {};  ///< The teacher's `bias`.
  real teacher_logit_scale = 1;                           ///< The teacher's `logit_scale`.
  std::optional<real> teacher_soft_cap = {};              ///< The teacher's `soft_cap`.
  /// It decides how many tokens a block has. The executor keeps the workspace for later calls.
  integer workspace_bytes = default_divergence_workspace_bytes;
  /// If given, a device works on this many tokens, and the host does not wait to count the live
  /// ones.
  std::optional<integer> most_live_tokens = {};
};

inline namespace LOCKSTEP_ABI {

/// `full_divergence` of two heads' logits, which are never stored, and the student's gradients.
///
///   hidden (batch, seq, feature), weight (vocab, feature), and the teacher's
///   -> divergence (batch, seq), grad_hidden, grad_weight, grad_bias
///
/// Give any of the outputs. Asking for all in one call takes no more products than the unfused form
/// does. Only live tokens are multiplied, and without `divergence` only those whose
/// `grad_divergence` is not 0. If `product` throws, the gradients are unspecified.
template <executor Exec>
void linear_divergence(Exec& exec, const feature_input<typename Exec::space>& hidden,
                       const linear_divergence_args<typename Exec::space>& args,
                       call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/linear_divergence/impl.hpp"
#endif
