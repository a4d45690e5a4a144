// PPO's per-token math.
#include <lockstep/rl/gae.hpp>
#include <lockstep/rl/policy_loss.hpp>
#include <lockstep/rl/value_loss.hpp>
#include <lockstep/rl/whiten.hpp>

#include "rollouts.hpp"

namespace {

void gae(benchmark::State& state, int64_t rows, int64_t steps) {
  const rollouts batch(rows, steps);
  const auto rewards = batch.random();
  const auto values = batch.random();
  auto advantages = batch.random();
  auto returns = batch.random();
  measure(state, batch.moving(2, 2), [&] {
    ls::gae(executor(), {.rewards = rewards,
                         .values = values,
                         .mask = batch.mask,
                         .advantages = advantages,
                         .returns = returns,
                         .gamma = 0.99,
                         .lambda = 0.95});
  });
}

void whiten(benchmark::State& state, int64_t rows, int64_t steps) {
  const rollouts batch(rows, steps);
  const auto values = batch.random(1, 1);
  auto out = batch.random();
  measure(state, batch.moving(1, 1), [&] {
    ls::whiten(executor(), ls::local, {.values = values, .mask = batch.mask, .out = out});
  });
}

/// The count, both losses and both gradients, with whatever else the two kinds of statistics
/// gather.
template <class PolicyStats, class ValueStats>
void losses(benchmark::State& state, int64_t rows, int64_t steps) {
  const rollouts batch(rows, steps);
  const auto old_logprobs = batch.random();
  const auto old_values = batch.random();
  const auto advantages = batch.random();
  const auto returns = batch.random();
  const auto logprobs = batch.near(old_logprobs);
  const auto values = batch.near(old_values);
  auto grad_logprobs = batch.random();
  auto grad_values = batch.random();
  ls::cpu_executor& exec = executor();
  measure(state, batch.moving(6, 2), [&] {
    PolicyStats policy(exec);
    ValueStats critic(exec);
    const auto count = ls::count_tokens(exec, ls::local, {.mask = batch.mask});
    ls::policy_loss(exec, {.logprobs = logprobs,
                           .old_logprobs = old_logprobs,
                           .advantages = advantages,
                           .mask = batch.mask,
                           .normalizer = count,
                           .grad = grad_logprobs,
                           .stats = policy});
    ls::value_loss(exec, {.values = values,
                          .old_values = old_values,
                          .returns = returns,
                          .mask = batch.mask,
                          .normalizer = count,
                          .grad = grad_values,
                          .stats = critic,
                          .grad_scale = 0.5});
    benchmark::DoNotOptimize(ls::reduce_stats(exec, ls::local, policy).loss +
                             ls::reduce_stats(exec, ls::local, critic).loss);
  });
}

}  // namespace

void add_token_benchmarks() {
  constexpr int64_t shapes[][2] = {{64, 1024}, {640, 1024},  {6400, 1024},
                                   {1, 1024},  {16384, 256}, {2, 32}};
  for (const auto& [rows, steps] : shapes) {
    const std::string shape = ls::detail::text("/", rows, "x", steps);
    add("gae" + shape, gae, rows, steps);
    add("whiten" + shape, whiten, rows, steps);
    add("losses" + shape, losses<ls::loss_stats, ls::loss_stats>, rows, steps);
    add("losses_and_stats" + shape, losses<ls::policy_stats, ls::value_stats>, rows, steps);
  }
}
