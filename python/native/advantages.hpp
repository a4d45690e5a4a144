// From scores to advantages, and the weights of tokens.
#pragma once

#include <lockstep/rl/importance_weights.hpp>
#include <lockstep/rl/shape_scores.hpp>
#include <lockstep/rl/token_filters.hpp>

#include "options.hpp"

namespace binding {

template <class Exec>
void shape_scores(const context& call, const operand& scores, const operand& out,
                  const operand& ended, double unended_penalty, const operand& lengths,
                  std::int64_t max_length, std::int64_t overlong_buffer, double overlong_penalty,
                  double scale, limit low, limit high) {
  const ls::shape_scores_args<typename Exec::space> args{.scores = scores,
                                                         .out = out,
                                                         .ended = ended,
                                                         .unended_penalty = unended_penalty,
                                                         .lengths = lengths,
                                                         .max_length = max_length,
                                                         .overlong_buffer = overlong_buffer,
                                                         .overlong_penalty = overlong_penalty,
                                                         .divisor = scale,
                                                         .low = low,
                                                         .high = high};
  ls::shape_scores(call.executor<Exec>(), args, call.site());
}

template <class Exec>
void kl_rewards(const context& call, const operand& logprobs, const operand& ref_logprobs,
                const operand& scores, const operand& token_scores, const operand& mask,
                const operand& rewards, shared_stats<ls::reward_stats>* stats, double beta,
                ls::kl_estimator estimator, limit log_ratio_clamp, limit kl_clamp, limit score_clip,
                ls::score_placement placement, trainer preset) {
  ls::reward_stats own(call.executor<Exec>(), call.site());
  const ls::kl_rewards_args<typename Exec::space> args{.logprobs = logprobs,
                                                       .ref_logprobs = ref_logprobs,
                                                       .scores = scores,
                                                       .token_scores = token_scores,
                                                       .mask = mask,
                                                       .rewards = rewards,
                                                       .stats = own,
                                                       .beta = beta,
                                                       .estimator = estimator,
                                                       .log_ratio_clamp = log_ratio_clamp,
                                                       .kl_clamp = kl_clamp,
                                                       .score_clip = score_clip,
                                                       .placement = placement};
  ls::kl_rewards(call.executor<Exec>(),
                 conventions(preset, args, &ls::preset::kl_rewards<typename Exec::space>),
                 call.site());
  if (stats != nullptr) stats->add(call, std::move(own));
}

template <class Exec>
void gae(const context& call, const operand& rewards, const operand& values, const operand& mask,
         const operand& advantages, const operand& returns, double gamma, double lam,
         ls::hole_rule holes, const operand& bootstrap, const operand& row_lambdas,
         limit returns_lam, trainer preset) {
  const ls::gae_args<typename Exec::space> args{.rewards = rewards,
                                                .values = values,
                                                .mask = mask,
                                                .advantages = advantages,
                                                .returns = returns,
                                                .gamma = gamma,
                                                .lambda = lam,
                                                .holes = holes,
                                                .bootstrap = bootstrap,
                                                .row_lambdas = row_lambdas,
                                                .returns_lambda = returns_lam};
  ls::gae(call.executor<Exec>(), conventions(preset, args, &ls::preset::gae<typename Exec::space>),
          call.site());
}

template <class Exec>
void discounted_returns(const context& call, const operand& rewards, const operand& mask,
                        const operand& returns, const operand& advantages, const operand& baselines,
                        double gamma, ls::hole_rule holes, trainer preset) {
  const ls::discounted_returns_args<typename Exec::space> args{.rewards = rewards,
                                                               .mask = mask,
                                                               .advantages = advantages,
                                                               .returns = returns,
                                                               .baselines = baselines,
                                                               .gamma = gamma,
                                                               .holes = holes};
  ls::discounted_returns(
      call.executor<Exec>(),
      conventions(preset, args, &ls::preset::discounted_returns<typename Exec::space>),
      call.site());
}

template <class Exec>
void group_advantages(const context& call, group& ranks, const operand& scores,
                      const operand& groups, optional_index group_size, const operand& advantages,
                      const operand& flat, ls::group_baseline baseline, ls::group_scale scale,
                      double eps, bool keep_lone_scores, const std::string& label, trainer preset) {
  const auto scope = ranks.open_scope();
  const ls::group_advantages_args<typename Exec::space> args{.scores = scores,
                                                             .groups = groups,
                                                             .group_size = group_size,
                                                             .advantages = advantages,
                                                             .flat = flat,
                                                             .baseline = baseline,
                                                             .scale = scale,
                                                             .eps = eps,
                                                             .keep_lone_scores = keep_lone_scores,
                                                             .label = label};
  ls::group_advantages(
      call.executor<Exec>(), ranks.comm,
      conventions(preset, args, &ls::preset::group_advantages<typename Exec::space>), call.site());
}

template <class Exec>
void whiten(const context& call, group& ranks, const operand& values, const operand& mask,
            const operand& out, double eps, double variance_floor, bool unbiased, bool keep_mean,
            bool per_row, const std::string& label, trainer preset) {
  const auto scope = ranks.open_scope();
  const ls::whiten_args<typename Exec::space> args{.values = values,
                                                   .mask = mask,
                                                   .out = out,
                                                   .eps = eps,
                                                   .variance_floor = variance_floor,
                                                   .unbiased = unbiased,
                                                   .keep_mean = keep_mean,
                                                   .per_row = per_row,
                                                   .label = label};
  ls::whiten(call.executor<Exec>(), ranks.comm,
             conventions(preset, args, &ls::preset::whiten<typename Exec::space>), call.site());
}

template <class Exec>
ls::moments masked_moments(const context& call, group& ranks, const operand& values,
                           const operand& mask, const std::string& label) {
  const auto scope = ranks.open_scope();
  const ls::masked_moments_args<typename Exec::space> args{
      .values = values, .mask = mask, .label = label};
  return ls::masked_moments(call.executor<Exec>(), ranks.comm, args, call.site());
}

template <class Exec>
void importance_weights(const context& call, const operand& old_logprobs,
                        const operand& rollout_logprobs, const operand& mask,
                        const operand& weights, const operand& kept,
                        shared_stats<ls::importance_stats>* stats, ls::weight_level level,
                        double low, limit high, ls::outside_rule outside,
                        ls::weight_level judged_by, limit log_ratio_clamp) {
  ls::importance_stats own(call.executor<Exec>(), call.site());
  const ls::importance_weights_args<typename Exec::space> args{.old_logprobs = old_logprobs,
                                                               .rollout_logprobs = rollout_logprobs,
                                                               .mask = mask,
                                                               .weights = weights,
                                                               .kept = kept,
                                                               .stats = own,
                                                               .level = level,
                                                               .low = low,
                                                               .high = high,
                                                               .outside = outside,
                                                               .judged_by = judged_by,
                                                               .log_ratio_clamp = log_ratio_clamp};
  ls::importance_weights(call.executor<Exec>(), args, call.site());
  if (stats != nullptr) stats->add(call, std::move(own));
}

template <class Exec>
void normalize_weights(const context& call, group& ranks, const operand& weights,
                       const operand& mask, const operand& out, bool mean_of_rows,
                       const std::string& label) {
  const auto scope = ranks.open_scope();
  const ls::normalize_weights_args<typename Exec::space> args{
      .weights = weights, .mask = mask, .out = out, .mean_of_rows = mean_of_rows, .label = label};
  ls::normalize_weights(call.executor<Exec>(), ranks.comm, args, call.site());
}

template <class Exec>
void drop_stale_rows(const context& call, const operand& logprobs, const operand& rollout_logprobs,
                     const operand& advantages, const operand& mask, const operand& weights,
                     const operand& out, double most_drift) {
  const ls::drop_stale_rows_args<typename Exec::space> args{.logprobs = logprobs,
                                                            .rollout_logprobs = rollout_logprobs,
                                                            .advantages = advantages,
                                                            .mask = mask,
                                                            .weights = weights,
                                                            .out = out,
                                                            .limit = most_drift};
  ls::drop_stale_rows(call.executor<Exec>(), args, call.site());
}

template <class Exec>
double keep_above_quantile(const context& call, group& ranks, const operand& values,
                           const operand& mask, const operand& weights, const operand& out,
                           double quantile, const std::string& label) {
  const auto scope = ranks.open_scope();
  const ls::keep_above_quantile_args<typename Exec::space> args{.values = values,
                                                                .mask = mask,
                                                                .weights = weights,
                                                                .out = out,
                                                                .quantile = quantile,
                                                                .label = label};
  return ls::keep_above_quantile(call.executor<Exec>(), ranks.comm, args, call.site());
}

}  // namespace binding
