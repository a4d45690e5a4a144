// Each call is a template on its executor. cpu.cpp and cuda.cu each compile one table of them all,
// so that Python sees one function for each, whatever the build.
#pragma once

#include "lookups.hpp"
#include "ppo_math.hpp"
#include "statistics.hpp"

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
  decltype(&binding::kl_rewards<ls::cpu_executor>) kl_rewards;
  decltype(&binding::token_kl<ls::cpu_executor>) token_kl;
  decltype(&binding::gae<ls::cpu_executor>) gae;
  decltype(&binding::whiten<ls::cpu_executor>) whiten;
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
    .kl_rewards = kl_rewards<Exec>,
    .token_kl = token_kl<Exec>,
    .gae = gae<Exec>,
    .whiten = whiten<Exec>,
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
