// The loss between the forward and the backward pass of `logits_loss` and `linear_loss`.
#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/rl/detail/aggregate_loss/impl.hpp"
#include "lockstep/rl/detail/custom_loss/impl.hpp"
#include "lockstep/rl/detail/policy_loss/impl.hpp"
#include "lockstep/rl/detail/token_loss/cpu.hpp"
#include "lockstep/rl/detail/token_loss/types.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

template <class Space>
const std::optional<context_shard>& context_of(const any_loss<Space>& loss) noexcept {
  return loss.policy != nullptr ? loss.policy->context : loss.custom->context;
}

/// A checked loss of the log-probs that the same call writes.
template <class Engine>
class token_loss {
 public:
  /// `check` has taken the outputs of `scores`, which gets the loss's mask.
  template <class Space>
  token_loss(context_call& cut, Engine& engine, row_checker& check, const any_loss<Space>& given,
             logprobs_params& scores)
      : cut_(cut), call_(cut.call()), engine_(engine), scores_(scores), custom_(given.kernels) {
    if (given.policy != nullptr) {
      // Both structs have an `entropy`, so the loss's own message would not say which is missing.
      if (!given.policy->entropy.present &&
          (given.policy->entropy_weight != 0 || given.policy->grad_entropy.present)) {
        call_.refuse(
            "loss.entropy", "missing",
            "entropy_weight and grad_entropy need it, so give the loss this call's entropy");
      }
      const checked_policy policy = check_policy_loss(call_, engine, check, *given.policy);
      checked_ = policy;
      policy_ = policy.settings;
    } else {
      checked_ = check_custom_loss(call_, engine, check, *given.custom, custom_->arity);
    }
    // The mask is read again after the outputs are written.
    const auto& mask = policy_ ? given.policy->mask : given.custom->mask;
    if (mask.present) check.require_disjoint("mask", mask.values, use::read);
    scores.tokens.mask = checked_.params.mask;
    find_scores();
    cut.check_rows(engine, checked_.params.rows);
    const loss_weights& weights = checked_.loss.weights;
    needs_whole_rows_ = (policy_ && policy_->level != ratio_level::token) ||
                        (is_cut(context_of(given)) && !weights.rollout_tokens.present &&
                         weights.mode == aggregation::seq_mean_token_mean);
  }

  /// Whether a token's gradients depend on other tokens' log-probs, or on other ranks.
  [[nodiscard]] bool needs_whole_rows() const noexcept { return needs_whole_rows_; }

  /// Memory for what the backward pass needs of each token, beside the entropy.
  [[nodiscard]] gradient_params take_upstream(workspace_scope& scope) const {
    return {each_token<float>(scope),
            entropy_slots_ == 0 ? token_array{} : each_token<float>(scope),
            each_token<double>(scope),
            scores_.entropy,
            {}};
  }

  /// The loss's own call, once all log-probs are written. It writes the gradients to the caller's
  /// outputs, at which it points `upstream`, or else to those of `upstream`.
  void finish(gradient_params& upstream) const {
    row_params params = checked_.params;
    const auto share = [](token_array& given, token_array& own) {
      given.present ? own = given : given = own;
    };
    share(params.outputs[0], upstream.grad_logprobs);
    share(params.outputs[1], upstream.grad_entropy);
    cut_.run(engine_, params, checked_.rounds,
             [&](const row_params& each) { launch(each, checked_.loss); });
  }

  /// Writes the gradients alone, with no statistics or communication.
  void write_gradients(const gradient_params& upstream) const {
    row_params params = checked_.params;
    params.outputs = {upstream.grad_logprobs, upstream.grad_entropy};
    launch(params, without_stats());
  }

  /// On the CPU, calls `pass(a token_loss_function)`.
  template <class Pass>
  void by_token(const Pass& pass) const {
    const row_params& params = checked_.params;
    workspace_scope scope(call_, engine_.workspace);
    // A token's weight in the loss is the gradient of `aggregate_loss`, whatever that is given.
    const token_array weights = each_token<float>(scope);
    float zero = 0;
    run_loss(call_, engine_,
             {params.rows, params.mask, {token_array::over(&zero, 0, params.rows)}, {weights}},
             without_stats(), simple_loss_program<aggregate_formula>{});
    pass([&](const row_span& row, std::int64_t column) {
      float inputs[row_params::max_inputs];
      for (int slot = 0; slot < row_params::max_inputs; ++slot)
        inputs[slot] = params.inputs[slot].real_at(row, column);
      const float weight = weights.real_at(row, column);
      if (!policy_) return custom_->at_token(inputs, weight, entropy_slots_);
      return gradients_at_token(engine_, policy_formula<false>{{}, *policy_, weight}, inputs);
    });
  }

 private:
  /// Finds the loss's inputs that are this call's outputs. Any other overlap has been refused.
  void find_scores() {
    if (checked_.params.rows.tokens == 0) return;
    const auto& inputs = checked_.params.inputs;
    if (inputs[0].data != scores_.logprobs.data) {
      call_.refuse(policy_ ? "loss.logprobs" : "loss.input", "not this call's logprobs",
                   "give both the same tensor");
    }
    for (int slot = 1; slot < row_params::max_inputs; ++slot) {
      if (!inputs[slot].present || (policy_ && slot != policy_settings::entropies)) continue;
      if (inputs[slot].data == scores_.entropy.data) {
        entropy_slots_ |= 1U << slot;
      } else if (policy_) {
        call_.refuse("loss.entropy", "not this call's entropy", "give both the same tensor");
      }
    }
  }

  template <class T>
  [[nodiscard]] token_array each_token(workspace_scope& scope) const {
    const row_layout& rows = checked_.params.rows;
    return token_array::over(scope.take<T>(rows.tokens), sizeof(T), rows);
  }

  [[nodiscard]] loss_params without_stats() const noexcept {
    loss_params loss = checked_.loss;
    loss.target = {};
    return loss;
  }

  void launch(const row_params& params, const loss_params& loss) const {
    if (policy_) return launch_policy_loss(call_, engine_, params, loss, *policy_);
    custom_->launch(params, loss, entropy_slots_);
  }

  context_call& cut_;
  const call_info& call_;
  Engine& engine_;
  const logprobs_params& scores_;
  const custom_kernels* custom_;
  std::optional<policy_settings> policy_;
  checked_loss checked_ = {};
  unsigned entropy_slots_ = 0;  ///< A bit for each input that is the entropy.
  bool needs_whole_rows_ = false;
};

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
