// What log-probs and their gradient read and write for one token, on any executor.
#pragma once

#include <cstdint>

#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/embed/detail/indices/check.hpp"
#include "lockstep/rl/detail/log_softmax/formula.hpp"

namespace lockstep::detail {

struct token_outputs {
  float logprob = 0;
  float entropy = 0;
  double logsumexp = 0;
};

struct logprobs_params {
  live_indices tokens;
  index_limit limit;
  token_array logits;
  softmax_scale scale;
  token_array logprobs = {};  ///< This and the next two are outputs, each optional.
  token_array entropy = {};
  token_array logsumexp = {};
  std::int64_t first_column = 0;  ///< The first logit's token id, for a shard or a tile.
  /// One for each token. If set, the kernel merges its sums into these and writes no other output.
  softmax_partial* partials = nullptr;

  /// The column of a token id in these logits, or their count if it is not among them.
  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t column_of(std::int64_t token) const noexcept {
    return token >= first_column ? lesser(token - first_column, logits.inner) : logits.inner;
  }

  LOCKSTEP_FORMULA void add_partial(std::int64_t number, std::int64_t token,
                                    const softmax_sums& sums, float target_logit) const noexcept {
    partials[number].merge({sums, target_logit, static_cast<std::int32_t>(token & INT32_MAX)},
                           scale);
  }

  LOCKSTEP_FORMULA void write(const row_span& row, std::int64_t column,
                              const token_outputs& outputs) const noexcept {
    if (logprobs.present) *logprobs.at<float>(row, column) = outputs.logprob;
    if (entropy.present) *entropy.at<float>(row, column) = outputs.entropy;
    if (logsumexp.present) *logsumexp.at<double>(row, column) = outputs.logsumexp;
  }

  [[nodiscard]] LOCKSTEP_FORMULA token_outputs outputs_of(const row_distribution& row,
                                                          float target) const noexcept {
    return {static_cast<float>(row.logprob(target, scale)), row.entropy, row.logsumexp(scale)};
  }
};

[[noreturn]] LOCKSTEP_COLD void refuse_non_finite_logits(const call_info& call, std::int64_t row,
                                                         std::int64_t column) {
  call.refuse("logits", text("NaN, +inf or all -inf at batch row ", row, ", column ", column),
              "look for an overflow in the model, or mask that position out");
}

/// What a live token's gradient needs besides its logits.
struct gradient_inputs {
  float of_logprob;
  float of_entropy;
  double logsumexp;  ///< NaN if none was saved.
  float entropy;
  bool needs_logits;
  bool is_partial;  ///< For a shard or a tile, whose distribution must come from what was saved.

  /// Whether the softmax must be recomputed from the logits.
  [[nodiscard]] LOCKSTEP_FORMULA bool needs_distribution() const noexcept {
    return !is_partial && !row_distribution::can_restore(logsumexp);
  }

  /// `found` is read only if `needs_distribution()`.
  [[nodiscard]] LOCKSTEP_CALLED_ON_HOST LOCKSTEP_PORTABLE logits_gradient
  gradient(row_distribution found, const softmax_scale& scale, float target_logit) const noexcept {
    const double total = needs_distribution() ? found.logsumexp(scale) : logsumexp;
    // A recomputed softmax goes through the saved form too, so that saving changes no bits.
    if (is_partial || row_distribution::can_restore(total)) {
      found = row_distribution::from_saved(total, needs_distribution() ? found.entropy : entropy,
                                           scale);
    }
    return {found, scale, of_logprob, of_entropy, target_logit};
  }
};

/// A loss's gradient with respect to one token's log-prob and entropy.
struct token_gradients {
  float of_logprob = 0;
  float of_entropy = 0;
};

/// Evaluates a loss at a live token whose log-prob and entropy have just been written.
using token_loss_function = function_ref<token_gradients(const row_span&, std::int64_t column)>;

/// The operands of the backward pass.
struct gradient_params {
  token_array grad_logprobs;
  token_array grad_entropy;
  token_array saved_logsumexp;
  token_array saved_entropy;
  token_array grad;
  bool is_partial = false;
  /// On the CPU, with nothing saved, it may take the place of `grad_logprobs` and `grad_entropy`.
  const token_loss_function* loss = nullptr;

  [[nodiscard]] LOCKSTEP_FORMULA gradient_inputs inputs_at(const logprobs_params& params,
                                                           const row_span& row,
                                                           std::int64_t column) const noexcept {
    const float g = grad_logprobs.real_at(row, column);
    const float h = grad_entropy.real_at(row, column);
    return {g,
            h,
            saved_logsumexp.present ? *saved_logsumexp.at<double>(row, column) : not_a_number,
            saved_entropy.real_at(row, column),
            g != 0 || h != 0 || params.logprobs.present || params.entropy.present,
            is_partial};
  }
};

}  // namespace lockstep::detail
