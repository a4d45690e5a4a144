// The math that trainers have beyond PPO's. peers/trainers.py has the same shapes and options.
#include <lockstep/pack/padding.hpp>
#include <lockstep/rl/full_kl.hpp>
#include <lockstep/rl/gae.hpp>
#include <lockstep/rl/group_advantages.hpp>
#include <lockstep/rl/importance_weights.hpp>
#include <lockstep/rl/policy_loss.hpp>
#include <lockstep/rl/response_mask.hpp>
#include <lockstep/rl/soft_cap.hpp>
#include <lockstep/rl/token_filters.hpp>

#include "rollouts.hpp"

namespace {

constexpr int64_t rows = 64;
constexpr int64_t steps = 1024;

template <class T = float>
using per_row = ls::tensor<T, ax::batch>;
using logits_tensor = ls::tensor<float, ax::batch, ax::seq, ax::vocab>;

/// The count, the loss and its gradient.
void policy(benchmark::State& state, ls::policy_objective objective, ls::ratio_level level,
            bool has_kl) {
  const rollouts batch(rows, steps);
  const auto old = batch.random();
  const auto logprobs = batch.near(old);
  const auto ref = has_kl ? std::optional(batch.near(old)) : std::nullopt;
  const auto advantages = normal(per_row<>(rows));
  auto grad = batch.random();
  measure(state, batch.moving(has_kl ? 3 : 2, 1), [&] {
    ls::loss_stats stats(executor());
    ls::policy_loss(executor(),
                    {.logprobs = logprobs,
                     .old_logprobs = old,
                     .advantages = advantages,
                     .mask = batch.mask,
                     .normalizer = ls::count_tokens(executor(), ls::local, {batch.mask}),
                     .grad = grad,
                     .stats = stats,
                     .ratio = level,
                     .objective = objective,
                     .ref_logprobs = ref,
                     .kl_weight = has_kl ? 0.04 : 0});
    benchmark::DoNotOptimize(ls::reduce_stats(executor(), ls::local, stats).loss);
  });
}

/// `call(mask, first, second, one value a row, out)`
template <class Call>
void add_per_token(const std::string& name, int inputs, int outputs, Call /*stateless*/) {
  add(
      name + "/64x1024",
      +[](benchmark::State& state, int read, int written) {
        const rollouts batch(rows, steps);
        const auto first = batch.random();
        const auto second = batch.near(first);
        auto by_row = normal(per_row<>(rows));
        auto out = batch.random();
        measure(state, batch.moving(read, written),
                [&] { Call{}(batch.mask, first, second, by_row, out); });
      },
      inputs, outputs);
}

void response_mask(benchmark::State& state) {
  const rollouts batch(rows, steps);
  per_token<int64_t> tokens(rows, steps);
  std::transform(batch.mask.begin(), batch.mask.end(), tokens.begin(),
                 [](float live) { return live != 0 ? 5 : 2; });
  per_token<bool> mask(rows, steps);
  measure(state, {8 * batch.live, mask.size()},
          [&] { ls::response_mask(executor(), {tokens, {2}, mask}); });
}

void padding(benchmark::State& state, bool removes) {
  const rollouts batch(rows, steps);
  auto padded = batch.random();
  ls::tensor<float, ax::token> values(batch.live);
  per_row<int> offsets(rows + 1);
  ls::row_offsets(executor(), {batch.mask, offsets});
  measure(state, batch.moving(1, 1), [&] {
    if (!removes)
      return ls::restore_padding(executor(), ls::packed(values, offsets), {batch.mask, padded});
    ls::row_offsets(executor(), {batch.mask, offsets});
    ls::remove_padding(executor(), padded, {batch.mask, ls::packed(values, offsets)});
  });
}

/// From token rewards to token advantages, as verl's function goes. Groups have 8 rows.
void groups(benchmark::State& state, int64_t count, int64_t length) {
  const rollouts batch(count, length);
  const auto rewards = batch.random();
  auto advantages = batch.random();
  per_row<> scores(count);
  per_row<int64_t> ids(count);
  for (int64_t row = 0; row < count; ++row) ids(row) = row / 8;
  std::shuffle(ids.begin(), ids.end(), generator());
  measure(state, batch.moving(1, 1), [&] {
    ls::sum_tokens(executor(), {rewards, batch.mask, scores});
    ls::group_advantages(executor(), ls::local,
                         {.scores = scores, .groups = ids, .advantages = scores});
    ls::spread_to_tokens(executor(), {scores, batch.mask, advantages});
  });
}

void full_kl(benchmark::State& state, bool differentiates) {
  const auto logits = normal(logits_tensor(1, 128, 50257), 2);
  const auto ref = normal(logits_tensor(logits.extents()), 2);
  auto grad = differentiates ? std::optional(logits_tensor(logits.extents())) : std::nullopt;
  per_token<> kl(1, 128);
  measure(state, {8 * logits.size(), differentiates ? 4 * logits.size() : 0, 2 * logits.size()},
          [&] { ls::full_kl(executor(), logits, {.ref_logits = ref, .kl = kl, .grad = grad}); });
}

void soft_cap(benchmark::State& state) {
  const auto logits = normal(logits_tensor(1, 128, 50257), 20);
  logits_tensor out(logits.extents());
  measure(state, {4 * logits.size(), 4 * logits.size(), logits.size()},
          [&] { ls::soft_cap(executor(), logits, {.out = out, .cap = 30}); });
}

}  // namespace

void add_trainer_benchmarks() {
  using enum ls::policy_objective;
  using enum ls::ratio_level;
  add("grpo/64x1024", policy, clipped, token, true);
  add("gspo/64x1024", policy, clipped, sequence, false);
  add("cispo/64x1024", policy, cispo, token, false);
  add("sapo/64x1024", policy, sapo, token, false);
  add_per_token("importance_weights", 2, 1,
                [](auto& mask, auto& first, auto& second, auto&, auto& out) {
                  ls::importance_weights(executor(), {.old_logprobs = first,
                                                      .rollout_logprobs = second,
                                                      .mask = mask,
                                                      .weights = out,
                                                      .high = 2});
                });
  add_per_token("weights_skipping_nan", 2, 1,
                [](auto& mask, auto& first, auto& second, auto&, auto& out) {
                  ls::importance_weights(executor(), {.old_logprobs = first,
                                                      .rollout_logprobs = second,
                                                      .mask = mask,
                                                      .weights = out,
                                                      .high = 2,
                                                      .skip_nan = true});
                });
  add_per_token("normalize_weights", 1, 1, [](auto& mask, auto& first, auto&, auto&, auto& out) {
    ls::normalize_weights(executor(), ls::local, {first, mask, out});
  });
  add_per_token("drop_stale_rows", 2, 1,
                [](auto& mask, auto& first, auto& second, auto& by_row, auto& out) {
                  ls::drop_stale_rows(executor(), {first, second, by_row, mask, {}, out, 0});
                });
  add_per_token("keep_above_quantile", 1, 1, [](auto& mask, auto& first, auto&, auto&, auto& out) {
    ls::keep_above_quantile(executor(), ls::local, {first, mask, {}, out, 0.8});
  });
  add_per_token("discounted_returns", 1, 1, [](auto& mask, auto& first, auto&, auto&, auto& out) {
    ls::discounted_returns(executor(),
                           {.rewards = first, .mask = mask, .returns = out, .gamma = 0.99});
  });
  add_per_token("sum_tokens", 1, 0, [](auto& mask, auto& first, auto&, auto& by_row, auto&) {
    ls::sum_tokens(executor(), {first, mask, by_row});
  });
  add_per_token("spread_to_tokens", 0, 1, [](auto& mask, auto&, auto&, auto& by_row, auto& out) {
    ls::spread_to_tokens(executor(), {by_row, mask, out});
  });
  add("response_mask/64x1024", response_mask);
  add("remove_padding/64x1024", padding, true);
  add("restore_padding/64x1024", padding, false);
  add("groups/512x1024", groups, 512, 1024);
  add("full_kl/128x50257", full_kl, false);
  add("full_kl_and_grad/128x50257", full_kl, true);
  add("soft_cap/128x50257", soft_cap);
}
