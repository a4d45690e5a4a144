#include <lockstep/rl/gae.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"

using ls::detail::to_size;

TEST_CASE("GAE matches the backward loop, for any mask, layout and rule") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 4, 300);
    const ls::dtype type = random.real_type();
    const numbers rewards = random.values(tokens.size(), -1, 1, type);
    const numbers values = random.values(tokens.size(), -1, 1);
    const numbers bootstrap = random.values(tokens.rows, -1, 1, type);
    const double gamma = random.pick({1.0, 0.99, 0.5, 0.0});
    const double lambda = random.pick({1.0, 0.95, 1e-3, 0.0});
    const bool skip = random.one_in(2);
    const bool bootstraps = random.one_in(2);

    numbers advantages(rewards.size());
    numbers returns(rewards.size());
    for (int64_t row = 0; row < tokens.rows; ++row) {
      double next_value = bootstraps ? bootstrap[to_size(row)] : 0;
      double advantage = 0;
      bool started = false;
      for (std::size_t i = to_size((row + 1) * tokens.width); i-- > to_size(row * tokens.width);) {
        const double live = tokens.mask[i];
        started = started || live != 0;
        if (!started || (skip && live == 0)) continue;
        advantage = live * (rewards[i] - values[i]) + gamma * (next_value + lambda * advantage);
        next_value = live * values[i];
        advantages[i] = live * advantage;
        returns[i] = live * (advantage + values[i]);
      }
    }

    const auto& given_rewards = tokens.input(rewards, type);
    const auto& given_values = tokens.input(values);
    const auto& got_advantages = type == ls::dtype::f32 ? given_rewards : tokens.output();
    const auto& got_returns = random.one_in(2) ? given_values : tokens.output();
    ls::gae(exec, {.rewards = given_rewards,
                   .values = given_values,
                   .mask = tokens.mask_operand(),
                   .advantages = got_advantages,
                   .returns = got_returns,
                   .gamma = gamma,
                   .lambda = lambda,
                   .holes = skip ? ls::hole_rule::skip : ls::hole_rule::zero,
                   .bootstrap = bootstraps ? std::optional(tokens.row_input(bootstrap, type))
                                           : std::nullopt});
    CHECK_CLOSE(got_advantages.read(), advantages, 5e-6);
    CHECK_CLOSE(got_returns.read(), returns, 5e-6);
  }
}

TEST_CASE("tool output neither discounts nor pays") {
  test_executor exec = default_executor();
  const auto rewards = rows_of(1, {0, 0, 0, 0, 1, 0});
  const auto values = rows_of(1, {0.5, 0.4, 9, 9, 0.2, 7});
  const auto mask = rows_of<bool>(1, {1, 1, 0, 0, 1, 0});
  per_token<> advantages(1, 6);
  per_token<> returns(1, 6);
  ls::gae_args<test_space> args{.rewards = rewards,
                                .values = values,
                                .mask = mask,
                                .advantages = advantages,
                                .returns = returns,
                                .gamma = 0.9,
                                .lambda = 0.8};
  ls::gae(exec, args);
  CHECK_CLOSE(values_of(advantages), {0.11632, 0.356, 0, 0, 0.8, 0}, 1e-7);
  CHECK_CLOSE(values_of(returns), {0.61632, 0.756, 0, 0, 1, 0}, 1e-7);
  args.lambda = 95;
  CHECK_REFUSED(ls::argument_error, ls::gae(exec, args), "lambda is 95", "0 to 1");
  args.gamma = NAN;
  CHECK_REFUSED(ls::argument_error, ls::gae(exec, args), "gamma is nan");
}
