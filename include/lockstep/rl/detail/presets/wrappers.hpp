// The members of `preset`. They only fill in fields, so they are compiled in the caller's file.
#pragma once

#include <optional>

#include "lockstep/rl/presets.hpp"

namespace lockstep {
namespace detail {

/// Whether a `log_ratio_clamp` was left at its default.
inline bool is_default_clamp(const std::optional<real>& clamp) noexcept {
  return clamp && *clamp == 20;
}

template <class Args>
void set_kl_clamps(const preset& trainer, Args& args, std::optional<real>& of_log_ratio) noexcept {
  const bool is_k3 =
      args.estimator == kl_estimator::k3 || args.estimator == kl_estimator::k3_with_k2_gradient;
  if (!args.kl_clamp && (is_k3 || !trainer.clamps_only_k3)) args.kl_clamp = trainer.kl_clamp;
  if (is_default_clamp(of_log_ratio)) of_log_ratio = trainer.kl_log_ratio_clamp;
}

}  // namespace detail

template <class Space>
token_kl_args<Space> preset::token_kl(token_kl_args<Space> args) const {
  detail::set_kl_clamps(*this, args, args.log_ratio_clamp);
  return args;
}

template <class Space>
kl_rewards_args<Space> preset::kl_rewards(kl_rewards_args<Space> args) const {
  detail::set_kl_clamps(*this, args, args.log_ratio_clamp);
  if (args.placement == score_placement::last_token) args.placement = placement;
  if (!args.score_clip) args.score_clip = score_clip;
  return args;
}

template <class Space>
gae_args<Space> preset::gae(gae_args<Space> args) const {
  if (args.holes == hole_rule::skip) args.holes = holes;
  return args;
}

template <class Space>
discounted_returns_args<Space> preset::discounted_returns(
    discounted_returns_args<Space> args) const {
  if (args.holes == hole_rule::skip) args.holes = holes;
  return args;
}

template <class Space>
whiten_args<Space> preset::whiten(whiten_args<Space> args) const {
  if (args.eps == preset{}.whiten_eps) args.eps = whiten_eps;
  if (args.variance_floor == 0) args.variance_floor = variance_floor;
  if (args.unbiased) args.unbiased = unbiased;
  return args;
}

template <class Space>
group_advantages_args<Space> preset::group_advantages(group_advantages_args<Space> args) const {
  if (args.eps == preset{}.group_eps) args.eps = group_eps;
  if (!args.keep_lone_scores) args.keep_lone_scores = keep_lone_scores;
  return args;
}

template <class Space>
importance_weights_args<Space> preset::importance_weights(
    importance_weights_args<Space> args) const {
  if (!args.skip_nan) args.skip_nan = skip_nan;
  return args;
}

template <class Space>
policy_loss_args<Space> preset::policy_loss(policy_loss_args<Space> args) const {
  const bool by_token = args.ratio == ratio_level::token;
  if (args.ratio == ratio_level::sequence) args.ratio = sequence_ratio;
  if (detail::is_default_clamp(args.log_ratio_clamp))
    args.log_ratio_clamp = by_token ? log_ratio_clamp : sequence_log_ratio_clamp;
  if (by_token && args.objective == policy_objective::clipped && !args.dual_clip)
    args.dual_clip = dual_clip;
  detail::set_kl_clamps(*this, args, args.kl_log_ratio_clamp);
  if (!args.kl_times_ratio && args.ref_logprobs.present) args.kl_times_ratio = kl_times_ratio;
  return args;
}

}  // namespace lockstep
