// The definitions of rl/policy_loss.hpp: validation, and the launch of the kernels.
#pragma once

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/aggregation/impl.hpp"
#include "lockstep/rl/detail/policy_loss/formula.hpp"
#include "lockstep/rl/detail/stats/impl.hpp"
#include "lockstep/rl/policy_loss.hpp"

namespace lockstep {
namespace detail {

inline policy_summary policy_accumulator::summary() const noexcept {
  const auto mean = [&](auto sum) { return mean_of(static_cast<double>(sum), sums.counts.tokens); };
  return {sums.counts.summary(),
          sums.loss.value(),
          mean(sums.clipped_low + sums.clipped_high),
          mean(sums.clipped_low),
          mean(sums.clipped_high),
          mean(sums.clipped_dual),
          mean(0 - sums.log_ratio.value()),
          mean(sums.log_ratio_squared.value() / 2),
          mean(sums.excess.value()),
          mean(sums.ratio.value()),
          maxima.ratio.low(),
          maxima.ratio.high(),
          mean_of(static_cast<double>(sums.rows_clipped_low), sums.counts.rows),
          mean_of(static_cast<double>(sums.rows_clipped_high), sums.counts.rows),
          mean(sums.clipped_cispo),
          mean(sums.kl.value()),
          mean_of(sums.kl.value(), sums.counts.rows),
          mean(sums.entropy.value())};
}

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
      args.stats.wants_all(),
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

inline namespace LOCKSTEP_BUILD {

/// The checked arguments of `policy_loss`.
struct checked_policy : checked_loss {
  policy_settings settings;
};

template <class Engine, class Space>
checked_policy check_policy_loss(const call_info& call, Engine& engine, row_checker& check,
                                 const policy_loss_args<Space>& args) {
  const token_array logprobs = check.take("logprobs", args.logprobs);
  const row_params params{
      check.rows(),
      check.take("mask", args.mask),
      {logprobs, check.take("old_logprobs", args.old_logprobs),
       check.take("advantages", args.advantages), check.take("weights", args.weights),
       check.take("ref_logprobs", args.ref_logprobs), check.take("entropy", args.entropy)},
      {check.take("grad", args.grad), check.take("grad_entropy", args.grad_entropy)}};
  policy_settings settings = check_policy(call, args);
  const loss_params loss = check_loss(call, engine, check, params, args);
  int rounds = settings.recorded_rounds();
  const bool has_row_advantages = !args.advantages.cu_seqlens && args.advantages.values.rank() == 1;
  if (is_cut(args.context) && args.ratio != ratio_level::token && has_row_advantages &&
      !args.weights.present) {
    // All of a row's tokens have one derivative and are clipped alike, which saves a round.
    settings.level = ratio_level::sequence_token;
    rounds = 1;
  }
  return {{params, loss, rounds}, settings};
}

template <class Engine>
void launch_policy_loss(const call_info& call, Engine& engine, const row_params& params,
                        const loss_params& loss, const policy_settings& settings) {
  settings.is_plain() ? run_loss(call, engine, params, loss, policy_program<true>{settings})
                      : run_loss(call, engine, params, loss, policy_program<false>{settings});
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void policy_loss(Exec& exec, const policy_loss_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"policy_loss", site};
  run_in_context(call, args.context, [&](context_call& cut) {
    auto& engine = engine_of(exec);
    row_checker check(call, engine.probe());
    const checked_policy checked = check_policy_loss(call, engine, check, args);
    cut.run(engine, checked.params, checked.rounds, [&](const row_params& each) {
      launch_policy_loss(call, engine, each, checked.loss, checked.settings);
    });
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
