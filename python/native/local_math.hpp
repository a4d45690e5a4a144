// Each call is a template on its executor. cpu.cpp and cuda.cu each compile one table of them all,
// so that Python sees one function for each, whatever the build.
#pragma once

#include "advantages.hpp"
#include "lookups.hpp"
#include "losses.hpp"
#include "rows.hpp"
#include "statistics.hpp"
#include "vocabulary.hpp"

namespace binding {

template <class Exec>
void synchronize(const context& call) {
  if constexpr (!std::is_same_v<Exec, ls::cpu_executor>)
    call.executor<Exec>().synchronize(call.site());
}

struct local_math {
  decltype(&binding::token_logprobs<ls::cpu_executor>) token_logprobs;
  decltype(&binding::token_logprobs_grad<ls::cpu_executor>) token_logprobs_grad;
  decltype(&binding::embed<ls::cpu_executor>) embed;
  decltype(&binding::embed_grad<ls::cpu_executor>) embed_grad;
  decltype(&binding::position_ids<ls::cpu_executor>) position_ids;
  decltype(&binding::preflight<ls::cpu_executor>) preflight;
  decltype(&binding::policy_loss<ls::cpu_executor>) policy_loss;
  decltype(&binding::value_loss<ls::cpu_executor>) value_loss;
  decltype(&binding::aggregate_loss<ls::cpu_executor>) aggregate_loss;
  decltype(&binding::dpo_loss<ls::cpu_executor>) dpo_loss;
  decltype(&binding::pairwise_loss<ls::cpu_executor>) pairwise_loss;
  decltype(&binding::token_kl<ls::cpu_executor>) token_kl;
  decltype(&binding::shape_scores<ls::cpu_executor>) shape_scores;
  decltype(&binding::kl_rewards<ls::cpu_executor>) kl_rewards;
  decltype(&binding::gae<ls::cpu_executor>) gae;
  decltype(&binding::discounted_returns<ls::cpu_executor>) discounted_returns;
  decltype(&binding::group_advantages<ls::cpu_executor>) group_advantages;
  decltype(&binding::whiten<ls::cpu_executor>) whiten;
  decltype(&binding::masked_moments<ls::cpu_executor>) masked_moments;
  decltype(&binding::importance_weights<ls::cpu_executor>) importance_weights;
  decltype(&binding::normalize_weights<ls::cpu_executor>) normalize_weights;
  decltype(&binding::drop_stale_rows<ls::cpu_executor>) drop_stale_rows;
  decltype(&binding::keep_above_quantile<ls::cpu_executor>) keep_above_quantile;
  decltype(&binding::sum_tokens<ls::cpu_executor>) sum_tokens;
  decltype(&binding::spread_to_tokens<ls::cpu_executor>) spread_to_tokens;
  decltype(&binding::response_mask<ls::cpu_executor>) response_mask;
  decltype(&binding::row_offsets<ls::cpu_executor>) row_offsets;
  decltype(&binding::remove_padding<ls::cpu_executor>) remove_padding;
  decltype(&binding::restore_padding<ls::cpu_executor>) restore_padding;
  decltype(&binding::full_kl<ls::cpu_executor>) full_kl;
  decltype(&binding::soft_cap<ls::cpu_executor>) soft_cap;
  decltype(&binding::soft_cap_grad<ls::cpu_executor>) soft_cap_grad;
  decltype(&binding::sample_tokens<ls::cpu_executor>) sample_tokens;
  decltype(&binding::linear_logprobs<ls::cpu_executor>) linear_logprobs;
  decltype(&binding::linear_logprobs_grad<ls::cpu_executor>) linear_logprobs_grad;
  decltype(&binding::sharded_logprobs<ls::cpu_executor>) sharded_logprobs;
  decltype(&binding::sharded_logprobs_grad<ls::cpu_executor>) sharded_logprobs_grad;
  decltype(&binding::sharded_embed<ls::cpu_executor>) sharded_embed;
  decltype(&binding::sharded_embed_grad<ls::cpu_executor>) sharded_embed_grad;
  decltype(&binding::count_tokens<ls::cpu_executor>) count_tokens;
  decltype(&binding::reduce_stats<ls::cpu_executor>) reduce_stats;
  decltype(&binding::synchronize<ls::cpu_executor>) synchronize;
};

template <class Exec>
inline constexpr local_math math_on = {
    .token_logprobs = token_logprobs<Exec>,
    .token_logprobs_grad = token_logprobs_grad<Exec>,
    .embed = embed<Exec>,
    .embed_grad = embed_grad<Exec>,
    .position_ids = position_ids<Exec>,
    .preflight = preflight<Exec>,
    .policy_loss = policy_loss<Exec>,
    .value_loss = value_loss<Exec>,
    .aggregate_loss = aggregate_loss<Exec>,
    .dpo_loss = dpo_loss<Exec>,
    .pairwise_loss = pairwise_loss<Exec>,
    .token_kl = token_kl<Exec>,
    .shape_scores = shape_scores<Exec>,
    .kl_rewards = kl_rewards<Exec>,
    .gae = gae<Exec>,
    .discounted_returns = discounted_returns<Exec>,
    .group_advantages = group_advantages<Exec>,
    .whiten = whiten<Exec>,
    .masked_moments = masked_moments<Exec>,
    .importance_weights = importance_weights<Exec>,
    .normalize_weights = normalize_weights<Exec>,
    .drop_stale_rows = drop_stale_rows<Exec>,
    .keep_above_quantile = keep_above_quantile<Exec>,
    .sum_tokens = sum_tokens<Exec>,
    .spread_to_tokens = spread_to_tokens<Exec>,
    .response_mask = response_mask<Exec>,
    .row_offsets = row_offsets<Exec>,
    .remove_padding = remove_padding<Exec>,
    .restore_padding = restore_padding<Exec>,
    .full_kl = full_kl<Exec>,
    .soft_cap = soft_cap<Exec>,
    .soft_cap_grad = soft_cap_grad<Exec>,
    .sample_tokens = sample_tokens<Exec>,
    .linear_logprobs = linear_logprobs<Exec>,
    .linear_logprobs_grad = linear_logprobs_grad<Exec>,
    .sharded_logprobs = sharded_logprobs<Exec>,
    .sharded_logprobs_grad = sharded_logprobs_grad<Exec>,
    .sharded_embed = sharded_embed<Exec>,
    .sharded_embed_grad = sharded_embed_grad<Exec>,
    .count_tokens = count_tokens<Exec>,
    .reduce_stats = reduce_stats<Exec>,
    .synchronize = synchronize<Exec>,
};

const local_math& cpu_math() noexcept;

/// A function that runs `entry` where its call's tensors are.
template <class Result, class... Arguments>
auto dispatch(Result (*local_math::*entry)(const context&, Arguments...)) {
  return [entry](const context& call, Arguments... arguments) {
    const local_math& math = call.stream ? *call.stream->math : cpu_math();
    return (math.*entry)(call, arguments...);
  };
}

}  // namespace binding
