// From scores to advantages, and the weights of tokens.
#pragma once

#include <lockstep/rl/gae.hpp>
#include <lockstep/rl/group_advantages.hpp>
#include <lockstep/rl/importance_weights.hpp>
#include <lockstep/rl/kl_rewards.hpp>
#include <lockstep/rl/shape_scores.hpp>
#include <lockstep/rl/token_filters.hpp>
#include <lockstep/rl/whiten.hpp>

#include "../keywords.hpp"

namespace binding {

template <class Exec, class Space = typename Exec::space>
void add_advantages(op_table& ops) {
  ops.add("shape_scores", [](keywords& in) {
    const ls::shape_scores_args<Space> args{FIELD(scores),
                                            FIELD(out),
                                            FIELD(ended),
                                            FIELD(unended_penalty),
                                            FIELD(lengths),
                                            FIELD(max_length),
                                            FIELD(overlong_buffer),
                                            FIELD(overlong_penalty),
                                            FIELD(divisor),
                                            FIELD(low),
                                            FIELD(high)};
    const local_call<Exec> call(in);
    ls::shape_scores(call.exec, args, call.site);
  });

  ops.add("kl_rewards", [](keywords& in) {
    ls::kl_rewards_args<Space> args{
        FIELD(logprobs),     FIELD(ref_logprobs), NOT_PACKED(scores),
        FIELD(token_scores), FIELD(mask),         FIELD(rewards),
        FIELD(beta),         FIELD(estimator),    FIELD(log_ratio_clamp),
        FIELD(kl_clamp),     FIELD(score_clip),   FIELD(placement),
        FIELD(context)};
    if (const ls::preset* preset = in.preset()) args = preset->kl_rewards(args);
    stats_call<Exec, ls::reward_stats> call(in);
    args.stats = call.stats;
    ls::kl_rewards(call.exec, args, call.site);
    call.finish();
  });

  ops.add("gae", [](keywords& in) {
    ls::gae_args<Space> args{FIELD(rewards),
                             FIELD(values),
                             FIELD(mask),
                             FIELD(advantages),
                             FIELD(returns),
                             FIELD(gamma),
                             .lambda = in.get<ls::real>("lam"),
                             FIELD(holes),
                             NOT_PACKED(bootstrap),
                             NOT_PACKED(row_lambdas),
                             .returns_lambda = in.get<std::optional<ls::real>>("returns_lam"),
                             FIELD(context)};
    if (const ls::preset* preset = in.preset()) args = preset->gae(args);
    const local_call<Exec> call(in);
    ls::gae(call.exec, args, call.site);
  });

  ops.add("discounted_returns", [](keywords& in) {
    ls::discounted_returns_args<Space> args{
        FIELD(rewards),        FIELD(mask),  FIELD(advantages), FIELD(returns),
        NOT_PACKED(baselines), FIELD(gamma), FIELD(holes),      FIELD(context)};
    if (const ls::preset* preset = in.preset()) args = preset->discounted_returns(args);
    const local_call<Exec> call(in);
    ls::discounted_returns(call.exec, args, call.site);
  });

  ops.add("group_advantages", [](keywords& in) {
    ls::group_advantages_args<Space> args{
        FIELD(scores),   FIELD(groups), FIELD(group_size), FIELD(advantages),       FIELD(flat),
        FIELD(baseline), FIELD(scale),  FIELD(eps),        FIELD(keep_lone_scores), FIELD(label),
        FIELD(rollouts)};
    if (const ls::preset* preset = in.preset()) args = preset->group_advantages(args);
    const collective_call<Exec> call(in);
    ls::group_advantages(call.exec, call.comm, args, call.site);
  });

  ops.add("whiten", [](keywords& in) {
    ls::whiten_args<Space> args{
        FIELD(values),   FIELD(mask),      FIELD(out),     FIELD(eps),   FIELD(variance_floor),
        FIELD(unbiased), FIELD(keep_mean), FIELD(per_row), FIELD(label), FIELD(context)};
    if (const ls::preset* preset = in.preset()) args = preset->whiten(args);
    const collective_call<Exec> call(in);
    ls::whiten(call.exec, call.comm, args, call.site);
  });

  ops.add("importance_weights", [](keywords& in) {
    ls::importance_weights_args<Space> args{FIELD(old_logprobs),
                                            FIELD(rollout_logprobs),
                                            FIELD(mask),
                                            FIELD(weights),
                                            FIELD(kept),
                                            FIELD(level),
                                            FIELD(low),
                                            FIELD(high),
                                            FIELD(outside),
                                            FIELD(judged_by),
                                            FIELD(log_ratio_clamp),
                                            FIELD(skip_nan),
                                            FIELD(context)};
    if (const ls::preset* preset = in.preset()) args = preset->importance_weights(args);
    stats_call<Exec, ls::importance_stats> call(in);
    args.stats = call.stats;
    ls::importance_weights(call.exec, args, call.site);
    call.finish();
  });

  ops.add("normalize_weights", [](keywords& in) {
    const ls::normalize_weights_args<Space> args{FIELD(weights),      FIELD(mask),  FIELD(out),
                                                 FIELD(mean_of_rows), FIELD(label), FIELD(context)};
    const collective_call<Exec> call(in);
    ls::normalize_weights(call.exec, call.comm, args, call.site);
  });

  ops.add("drop_stale_rows", [](keywords& in) {
    const ls::drop_stale_rows_args<Space> args{
        FIELD(logprobs), FIELD(rollout_logprobs), NOT_PACKED(advantages),
        FIELD(mask),     FIELD(weights),          FIELD(out),
        FIELD(limit),    FIELD(skip_nan),         FIELD(context)};
    const local_call<Exec> call(in);
    ls::drop_stale_rows(call.exec, args, call.site);
  });

  ops.add("keep_above_quantile", [](keywords& in) {
    const ls::keep_above_quantile_args<Space> args{FIELD(values), FIELD(mask),     FIELD(weights),
                                                   FIELD(out),    FIELD(quantile), FIELD(label)};
    const collective_call<Exec> call(in);
    ls::keep_above_quantile(call.exec, call.comm, args, call.site);
  });
}

}  // namespace binding
