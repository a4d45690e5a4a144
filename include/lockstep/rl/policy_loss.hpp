// The policy losses: PPO's, GRPO's and their relatives.
#pragma once

#include <optional>

#include "lockstep/rl/detail/policy_loss/formula.hpp"

namespace lockstep {

template <class Space = host>
struct policy_loss_args {
  token_input<Space> logprobs;
  token_input<Space> old_logprobs;  ///< On policy, give `logprobs` again.
  /// One for each token, or one for each row.
  token_or_row_input<Space> advantages;
  mask_input<Space> mask;
  lockstep::normalizer normalizer;  ///< From `count_tokens`, or a number to divide by.
  optional_operand<token_output<Space>> grad = {};  ///< With respect to `logprobs`.
  detail::loss_stats_field<detail::policy_accumulator> stats =
      {};  ///< `policy_stats` or `loss_stats`.
  real clip_low = 0.2;
  real clip_high = 0.2;
  std::optional<real> dual_clip = {};  ///< Above 1. Where A < 0, the ratio counts up to this.
  /// Bounds the log-ratio on both sides, so that exp cannot overflow. Beyond it the gradient is 0.
  /// It is never more than 80, even as `std::nullopt`.
  std::optional<real> log_ratio_clamp = 20;
  ratio_level ratio = ratio_level::token;
  /// Importance weights, which multiply each token's loss and have no gradient.
  optional_operand<token_input<Space>> weights = {};
  lockstep::aggregation aggregation = lockstep::aggregation::token_mean;
  real grad_scale = 1;  ///< Multiplies `grad`, and not the loss: for frameworks that average.
  policy_objective objective = policy_objective::clipped;
  real sapo_positive = 1;     ///< SAPO's k where A > 0.
  real sapo_negative = 1.05;  ///< And elsewhere.
  /// With it, each token's loss gains `kl_weight` times its KL estimate, which `weights` leave
  /// alone.
  optional_operand<token_input<Space>> ref_logprobs = {};
  real kl_weight = 0;
  kl_estimator estimator = kl_estimator::k3;
  std::optional<real> kl_log_ratio_clamp = 20;  ///< `log_ratio_clamp` of `token_kl_args`.
  std::optional<real> kl_clamp = {};            ///< As there.
  flag kl_times_ratio = false;  ///< Multiply it by the token's own ratio, and differentiate both.
  /// With it, each token's loss falls by `entropy_weight` times its entropy.
  optional_operand<token_input<Space>> entropy = {};
  real entropy_weight = 0;
  optional_operand<token_output<Space>> grad_entropy = {};
};

namespace detail {

template <class Space>
policy_settings check_policy(const call_info& call, const policy_loss_args<Space>& args) {
  const bool has_bounds =
      args.objective == policy_objective::clipped || args.objective == policy_objective::cispo;
  const double lowest = 1 - require_non_negative(call, "clip_low", args.clip_low);
  const double highest = 1 + require_non_negative(call, "clip_high", args.clip_high);
  if (args.dual_clip && args.objective != policy_objective::clipped) {
    call.refuse("dual_clip", text(double{*args.dual_clip}),
                "only the clipped objective has one, so leave it out");
  }
  if (!args.ref_logprobs.present && args.kl_weight != 0) {
    call.refuse("ref_logprobs", "missing", "kl_weight needs them");
  }
  if (!args.entropy.present && (args.entropy_weight != 0 || args.grad_entropy.present)) {
    call.refuse("entropy", "missing", "entropy_weight and grad_entropy need it");
  }
  return {
      has_bounds ? lowest : 0,
      has_bounds ? highest : infinity,
      require_between(call, "dual_clip", args.dual_clip.value_or(infinity), 1 + 1e-6, infinity,
                      "a number above 1"),
      require_exponent_limit(call, args.log_ratio_clamp),
      args.weights.present,
      args.stats.is_whole(),
      args.objective,
      args.ratio,
      static_cast<float>(require_positive(call, "sapo_positive", args.sapo_positive)),
      static_cast<float>(require_positive(call, "sapo_negative", args.sapo_negative)),
      args.ref_logprobs.present,
      {args.estimator, require_exponent_limit(call, args.kl_log_ratio_clamp, "kl_log_ratio_clamp"),
       require_limit(call, "kl_clamp", args.kl_clamp)},
      static_cast<float>(require_non_negative(call, "kl_weight", args.kl_weight)),
      args.kl_times_ratio,
      args.entropy.present,
      static_cast<float>(require_finite(call, "entropy_weight", args.entropy_weight))};
}

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// The policy's loss for one micro-batch:
/// weights * objective + kl_weight * KL - entropy_weight * entropy.
///
///   logprobs, old_logprobs, advantages, mask (batch, seq) -> grad, grad_entropy (batch, seq)
///
/// It adds its share of the step's loss to `stats`, and does not communicate. The gradient is 0 at
/// masked tokens; exactly on a bound, a token is not clipped. An output may be an input.
template <executor Exec>
void policy_loss(Exec& exec, const policy_loss_args<detail::space_of<Exec>>& args,
                 call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"policy_loss", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array logprobs = check.take("logprobs", args.logprobs);
  const row_params params{
      check.rows(),
      check.take("mask", args.mask),
      {logprobs, check.take("old_logprobs", args.old_logprobs),
       check.take("advantages", args.advantages), check.take("weights", args.weights),
       check.take("ref_logprobs", args.ref_logprobs), check.take("entropy", args.entropy)},
      {check.take("grad", args.grad), check.take("grad_entropy", args.grad_entropy)}};
  const policy_settings settings = check_policy(call, args);
  settings.is_plain()
      ? run_loss(call, engine_of(exec), args, params, policy_program<true>{settings})
      : run_loss(call, engine_of(exec), args, params, policy_program<false>{settings});
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
