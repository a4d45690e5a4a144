// The losses, and the KL estimates that are terms of them.
#pragma once

#include <lockstep/rl/preference_loss.hpp>

#include "options.hpp"

namespace binding {

template <class Exec>
void policy_loss(const context& call, const operand& logprobs, const operand& old_logprobs,
                 const operand& advantages, const operand& mask, const divisor& normalizer,
                 const operand& loss, const operand& grad, shared_stats<ls::policy_stats>* stats,
                 double clip_low, double clip_high, limit dual_clip, limit log_ratio_clamp,
                 ls::ratio_level ratio, const operand& weights, ls::aggregation aggregation,
                 ls::policy_objective objective, double sapo_positive, double sapo_negative,
                 const operand& ref_logprobs, double kl_weight, ls::kl_estimator estimator,
                 limit kl_log_ratio_clamp, limit kl_clamp, bool kl_times_ratio,
                 const operand& entropy, double entropy_weight, const operand& grad_entropy,
                 trainer preset) {
  tally_loss<Exec>(call, loss, stats, [&](auto& own) {
    const ls::policy_loss_args<typename Exec::space> args{.logprobs = logprobs,
                                                          .old_logprobs = old_logprobs,
                                                          .advantages = advantages,
                                                          .mask = mask,
                                                          .normalizer = divide_by(normalizer),
                                                          .grad = grad,
                                                          .stats = own,
                                                          .clip_low = clip_low,
                                                          .clip_high = clip_high,
                                                          .dual_clip = dual_clip,
                                                          .log_ratio_clamp = log_ratio_clamp,
                                                          .ratio = ratio,
                                                          .weights = weights,
                                                          .aggregation = aggregation,
                                                          .objective = objective,
                                                          .sapo_positive = sapo_positive,
                                                          .sapo_negative = sapo_negative,
                                                          .ref_logprobs = ref_logprobs,
                                                          .kl_weight = kl_weight,
                                                          .estimator = estimator,
                                                          .kl_log_ratio_clamp = kl_log_ratio_clamp,
                                                          .kl_clamp = kl_clamp,
                                                          .kl_times_ratio = kl_times_ratio,
                                                          .entropy = entropy,
                                                          .entropy_weight = entropy_weight,
                                                          .grad_entropy = grad_entropy};
    ls::policy_loss(call.executor<Exec>(),
                    conventions(preset, args, &ls::preset::policy_loss<typename Exec::space>),
                    call.site());
  });
}

template <class Exec>
void value_loss(const context& call, const operand& values, const operand& old_values,
                const operand& returns, const operand& mask, const divisor& normalizer,
                const operand& loss, const operand& grad, shared_stats<ls::value_stats>* stats,
                limit clip, ls::aggregation aggregation) {
  tally_loss<Exec>(call, loss, stats, [&](auto& own) {
    const ls::value_loss_args<typename Exec::space> args{.values = values,
                                                         .old_values = old_values,
                                                         .returns = returns,
                                                         .mask = mask,
                                                         .normalizer = divide_by(normalizer),
                                                         .grad = grad,
                                                         .stats = own,
                                                         .clip = clip,
                                                         .aggregation = aggregation};
    ls::value_loss(call.executor<Exec>(), args, call.site());
  });
}

template <class Exec>
void aggregate_loss(const context& call, const operand& losses, const operand& mask,
                    const divisor& normalizer, const operand& loss, const operand& grad,
                    shared_stats<ls::loss_stats>* stats, ls::aggregation aggregation) {
  tally_loss<Exec>(call, loss, stats, [&](auto& own) {
    const ls::aggregate_loss_args<typename Exec::space> args{.losses = losses,
                                                             .mask = mask,
                                                             .normalizer = divide_by(normalizer),
                                                             .grad = grad,
                                                             .stats = own,
                                                             .aggregation = aggregation};
    ls::aggregate_loss(call.executor<Exec>(), args, call.site());
  });
}

template <class Exec>
void dpo_loss(const context& call, const operand& chosen, const operand& rejected,
              const operand& ref_chosen, const operand& ref_rejected, const operand& mask,
              const divisor& normalizer, const operand& loss, const operand& grad_chosen,
              const operand& grad_rejected, shared_stats<ls::preference_stats>* stats, double beta,
              ls::dpo_objective objective, double label_smoothing) {
  tally_loss<Exec>(call, loss, stats, [&](auto& own) {
    const ls::dpo_loss_args<typename Exec::space> args{.chosen = chosen,
                                                       .rejected = rejected,
                                                       .ref_chosen = ref_chosen,
                                                       .ref_rejected = ref_rejected,
                                                       .mask = mask,
                                                       .normalizer = divide_by(normalizer),
                                                       .grad_chosen = grad_chosen,
                                                       .grad_rejected = grad_rejected,
                                                       .stats = own,
                                                       .beta = beta,
                                                       .objective = objective,
                                                       .label_smoothing = label_smoothing};
    ls::dpo_loss(call.executor<Exec>(), args, call.site());
  });
}

template <class Exec>
void pairwise_loss(const context& call, const operand& chosen, const operand& rejected,
                   const operand& margins, const operand& mask, const divisor& normalizer,
                   const operand& loss, const operand& grad_chosen, const operand& grad_rejected,
                   shared_stats<ls::preference_stats>* stats, double centering,
                   ls::aggregation aggregation) {
  tally_loss<Exec>(call, loss, stats, [&](auto& own) {
    const ls::pairwise_loss_args<typename Exec::space> args{.chosen = chosen,
                                                            .rejected = rejected,
                                                            .margins = margins,
                                                            .mask = mask,
                                                            .normalizer = divide_by(normalizer),
                                                            .grad_chosen = grad_chosen,
                                                            .grad_rejected = grad_rejected,
                                                            .stats = own,
                                                            .centering = centering,
                                                            .aggregation = aggregation};
    ls::pairwise_loss(call.executor<Exec>(), args, call.site());
  });
}

template <class Exec>
void token_kl(const context& call, const operand& logprobs, const operand& ref_logprobs,
              const operand& mask, const operand& kl, const operand& grad,
              ls::kl_estimator estimator, limit log_ratio_clamp, limit kl_clamp, trainer preset) {
  const ls::token_kl_args<typename Exec::space> args{.logprobs = logprobs,
                                                     .ref_logprobs = ref_logprobs,
                                                     .mask = mask,
                                                     .kl = kl,
                                                     .grad = grad,
                                                     .estimator = estimator,
                                                     .log_ratio_clamp = log_ratio_clamp,
                                                     .kl_clamp = kl_clamp};
  ls::token_kl(call.executor<Exec>(),
               conventions(preset, args, &ls::preset::token_kl<typename Exec::space>), call.site());
}

}  // namespace binding
