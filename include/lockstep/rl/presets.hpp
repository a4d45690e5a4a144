// The conventions in which trainers differ, by name.
#pragma once

#include <optional>

#include "lockstep/rl/gae.hpp"
#include "lockstep/rl/group_advantages.hpp"
#include "lockstep/rl/importance_weights.hpp"
#include "lockstep/rl/kl_rewards.hpp"
#include "lockstep/rl/policy_loss.hpp"
#include "lockstep/rl/whiten.hpp"

namespace lockstep {

/// Each member function takes the arguments of the call of its name, and returns them with the
/// trainer's convention in each option that was left at its default. To have the default itself,
/// set it on the result. For a device, name the space: `presets::verl.gae<device>({...})`.
struct preset {
  hole_rule holes = hole_rule::skip;                        ///< For `gae` and `discounted_returns`.
  score_placement placement = score_placement::last_token;  ///< For `kl_rewards`.
  std::optional<real> score_clip = {};
  std::optional<real> kl_clamp = {};
  bool clamps_only_k3 = false;  ///< Leave `kl_clamp` out with the other estimators.
  std::optional<real> kl_log_ratio_clamp = {};
  std::optional<real> log_ratio_clamp = {};  ///< In the policy loss, at the level of tokens.
  std::optional<real> dual_clip = {};
  ratio_level sequence_ratio = ratio_level::sequence;  ///< Replaces `ratio_level::sequence`.
  std::optional<real> sequence_log_ratio_clamp = {};
  real whiten_eps = 1e-8;
  real variance_floor = 0;  ///< This and the next are for `whiten`.
  bool unbiased = true;
  real group_eps = 1e-6;
  bool keep_lone_scores = false;
  bool kl_times_ratio = false;
  bool skip_nan = false;  ///< For `importance_weights`.

  template <class Space = host>
  [[nodiscard]] token_kl_args<Space> token_kl(token_kl_args<Space> args) const;
  template <class Space = host>
  [[nodiscard]] kl_rewards_args<Space> kl_rewards(kl_rewards_args<Space> args) const;
  template <class Space = host>
  [[nodiscard]] gae_args<Space> gae(gae_args<Space> args) const;
  template <class Space = host>
  [[nodiscard]] discounted_returns_args<Space> discounted_returns(
      discounted_returns_args<Space> args) const;
  template <class Space = host>
  [[nodiscard]] whiten_args<Space> whiten(whiten_args<Space> args) const;
  template <class Space = host>
  [[nodiscard]] group_advantages_args<Space> group_advantages(
      group_advantages_args<Space> args) const;
  template <class Space = host>
  [[nodiscard]] importance_weights_args<Space> importance_weights(
      importance_weights_args<Space> args) const;
  template <class Space = host>
  [[nodiscard]] policy_loss_args<Space> policy_loss(policy_loss_args<Space> args) const;
};

/// docs/guide/trainers.md says what else each trainer does, and where its results are wrong.
namespace presets {

/// An earlier verl. docs/guide/trainers.md has the commits that these follow.
inline constexpr preset verl = {.kl_clamp = 10,
                                .clamps_only_k3 = true,
                                .kl_log_ratio_clamp = 20,
                                .log_ratio_clamp = 20,
                                .dual_clip = 3,
                                .sequence_ratio = ratio_level::sequence_token,
                                .sequence_log_ratio_clamp = 10,
                                .keep_lone_scores = true};

/// An earlier OpenRLHF.
inline constexpr preset openrlhf = {.holes = hole_rule::zero,
                                    .kl_clamp = 10,
                                    .log_ratio_clamp = 20,
                                    .whiten_eps = 0,
                                    .variance_floor = 1e-8,
                                    .unbiased = false,
                                    .group_eps = 1e-9};

/// An earlier TRL.
inline constexpr preset trl = {.placement = score_placement::after_last_token, .group_eps = 1e-4};

/// trlx on one rank.
inline constexpr preset trlx = {.placement = score_placement::after_last_token};

/// trlx whitens in another way once it has several ranks.
inline constexpr preset trlx_distributed = {.placement = score_placement::after_last_token,
                                            .unbiased = false};

/// DeepSpeed-Chat.
inline constexpr preset deepspeed_chat = {.placement = score_placement::after_last_token,
                                          .score_clip = 5};

// Those above follow the commits that docs/guide/trainers.md names. These follow releases, with
// each package's own defaults. No preset ever changes.

/// verl 0.9.1.
inline constexpr preset verl_0_9 = verl;

/// TRL 1.21.0.
inline constexpr preset trl_1_21 = {.group_eps = 1e-4, .kl_times_ratio = true, .skip_nan = true};

/// OpenRLHF 0.11.2.
inline constexpr preset openrlhf_0_11 = [] {
  preset later = openrlhf;
  later.score_clip = real(10);
  return later;
}();

}  // namespace presets
}  // namespace lockstep

#include "lockstep/rl/detail/presets/wrappers.hpp"
