// Rewards, advantages and losses.
#pragma once

#include <lockstep/rl/gae.hpp>
#include <lockstep/rl/whiten.hpp>
#include <lockstep/rl/write_loss.hpp>
#include <utility>
#include <variant>

#include "statistics.hpp"

namespace binding {

using limit = std::optional<double>;
using divisor = std::variant<const placed_count*, double>;

inline ls::normalizer divide_by(const divisor& given) {
  if (const double* number = std::get_if<double>(&given)) return *number;
  return std::get<const placed_count*>(given)->value;
}

/// Runs `body` on statistics of its own, which give this call's `loss` and then join the step's.
template <class Exec, class Stats, class Body>
void tally_loss(const context& call, const operand& loss, shared_stats<Stats>* of_step,
                const Body& body) {
  Stats of_call(call.executor<Exec>(), call.site());
  body(of_call);
  ls::write_loss(call.executor<Exec>(), of_call, {.out = loss.values}, call.site());
  if (of_step != nullptr) of_step->add(call, std::move(of_call));
}

template <class Exec>
void policy_loss(const context& call, const operand& logprobs, const operand& old_logprobs,
                 const operand& advantages, const operand& mask, const operand& weights,
                 const operand& loss, const operand& grad, const divisor& normalizer,
                 shared_stats<ls::policy_stats>* stats, double clip_low, double clip_high,
                 limit dual_clip, limit log_ratio_clamp, ls::ratio_level ratio,
                 ls::aggregation aggregation) {
  const auto run = [&](ls::policy_stats& own) {
    ls::policy_loss(call.executor<Exec>(),
                    {.logprobs = logprobs,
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
                     .aggregation = aggregation},
                    call.site());
  };
  tally_loss<Exec>(call, loss, stats, run);
}

template <class Exec>
void value_loss(const context& call, const operand& values, const operand& old_values,
                const operand& returns, const operand& mask, const operand& loss,
                const operand& grad, const divisor& normalizer,
                shared_stats<ls::value_stats>* stats, limit clip, ls::aggregation aggregation) {
  const auto run = [&](ls::value_stats& own) {
    ls::value_loss(call.executor<Exec>(),
                   {.values = values,
                    .old_values = old_values,
                    .returns = returns,
                    .mask = mask,
                    .normalizer = divide_by(normalizer),
                    .grad = grad,
                    .stats = own,
                    .clip = clip,
                    .aggregation = aggregation},
                   call.site());
  };
  tally_loss<Exec>(call, loss, stats, run);
}

template <class Exec>
void aggregate_loss(const context& call, const operand& losses, const operand& mask,
                    const operand& loss, const operand& grad, const divisor& normalizer,
                    shared_stats<ls::loss_stats>* stats, ls::aggregation aggregation) {
  const auto run = [&](ls::loss_stats& own) {
    ls::aggregate_loss(call.executor<Exec>(),
                       {.losses = losses,
                        .mask = mask,
                        .normalizer = divide_by(normalizer),
                        .grad = grad,
                        .stats = own,
                        .aggregation = aggregation},
                       call.site());
  };
  tally_loss<Exec>(call, loss, stats, run);
}

template <class Exec>
void kl_rewards(const context& call, const operand& logprobs, const operand& ref_logprobs,
                const operand& scores, const operand& token_scores, const operand& mask,
                const operand& rewards, shared_stats<ls::reward_stats>* stats, double beta,
                ls::kl_estimator estimator, limit log_ratio_clamp, limit kl_clamp, limit score_clip,
                ls::score_placement placement) {
  ls::reward_stats own(call.executor<Exec>(), call.site());
  ls::kl_rewards(call.executor<Exec>(),
                 {.logprobs = logprobs,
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
                  .placement = placement},
                 call.site());
  if (stats != nullptr) stats->add(call, std::move(own));
}

template <class Exec>
void token_kl(const context& call, const operand& logprobs, const operand& ref_logprobs,
              const operand& mask, const operand& kl, const operand& grad,
              ls::kl_estimator estimator, limit log_ratio_clamp, limit kl_clamp) {
  ls::token_kl(call.executor<Exec>(),
               {.logprobs = logprobs,
                .ref_logprobs = ref_logprobs,
                .mask = mask,
                .kl = kl,
                .grad = grad,
                .estimator = estimator,
                .log_ratio_clamp = log_ratio_clamp,
                .kl_clamp = kl_clamp},
               call.site());
}

template <class Exec>
void gae(const context& call, const operand& rewards, const operand& values, const operand& mask,
         const operand& bootstrap, const operand& advantages, const operand& returns, double gamma,
         double lambda, ls::hole_rule holes) {
  ls::gae(call.executor<Exec>(),
          {.rewards = rewards,
           .values = values,
           .mask = mask,
           .advantages = advantages,
           .returns = returns,
           .gamma = gamma,
           .lambda = lambda,
           .holes = holes,
           .bootstrap = bootstrap},
          call.site());
}

template <class Exec>
void whiten(const context& call, group& ranks, const operand& values, const operand& mask,
            const operand& out, double eps, double variance_floor, bool unbiased, bool keep_mean,
            bool per_row, const std::string& label) {
  const auto scope = ranks.open_scope();
  ls::whiten(call.executor<Exec>(), ranks.comm,
             {.values = values,
              .mask = mask,
              .out = out,
              .eps = eps,
              .variance_floor = variance_floor,
              .unbiased = unbiased,
              .keep_mean = keep_mean,
              .per_row = per_row,
              .label = label},
             call.site());
}

}  // namespace binding
