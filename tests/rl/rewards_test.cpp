#include <lockstep/rl/kl_controller.hpp>
#include <lockstep/rl/kl_rewards.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"

using ls::kl_estimator;
using ls::detail::to_size;

namespace {

double estimate(kl_estimator estimator, double d, double ratio_limit, double limit) {
  const double bounded = std::clamp(d, -ratio_limit, ratio_limit);
  const double by_estimator[] = {d, std::abs(d), d * d / 2, std::expm1(-bounded) + bounded};
  return std::clamp(by_estimator[static_cast<int>(estimator)], -limit, limit);
}

numbers k3_of(const numbers& policy, const numbers& ref) {
  test_executor exec = default_executor();
  auto kl = rows_of(1, policy);
  auto grad = rows_of(1, ref);
  ls::token_kl(exec, {.logprobs = kl,
                      .ref_logprobs = grad,
                      .mask = ls::no_mask,
                      .kl = kl,
                      .grad = grad,
                      .estimator = kl_estimator::k3});
  return {kl(0, 0), grad(0, 0)};
}

}  // namespace

TEST_CASE("KL estimates, their derivatives and the rewards match the reference") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 5, 100);
    const numbers logprobs = random.values(tokens.size(), -4, 0);
    const numbers ref = random.values(tokens.size(), -4, 0);
    const auto estimator = static_cast<kl_estimator>(random.between(0, 3));
    const double ratio_limit = random.pick({20.0, 2.5});
    const double limit = random.pick({HUGE_VAL, 1.5});
    const auto kl_at = [&](std::size_t i, double step) {
      return tokens.mask[i] * estimate(estimator, logprobs[i] + step - ref[i], ratio_limit, limit);
    };
    const numbers kl = reference::each(ref.size(), [&](std::size_t i) { return kl_at(i, 0); });
    const auto& got_kl = tokens.output();
    const auto& got_grad = tokens.output();
    const ls::token_kl_args<test_space> args{tokens.input(logprobs),
                                             tokens.input(ref),
                                             tokens.mask_operand(),
                                             got_kl,
                                             got_grad,
                                             estimator,
                                             ratio_limit,
                                             limit};
    ls::token_kl(exec, args);
    CHECK_CLOSE(got_kl.read(), kl);
    CHECK_CLOSE(got_grad.read(), reference::each(ref.size(), [&](std::size_t i) {
                  return (kl_at(i, 1e-7) - kl_at(i, -1e-7)) / 2e-7;
                }));

    const numbers scores = random.values(tokens.rows, -5, 5, ls::dtype::f16);
    const numbers dense = random.values(tokens.size(), -1, 1);
    numbers rewards = reference::each(
        kl.size(), [&](std::size_t i) { return tokens.mask[i] * dense[i] - 0.1 * kl[i]; });
    numbers row_sums;
    numbers row_means;
    numbers row_scores;
    for (int64_t row = 0; row < tokens.rows; ++row) {
      const numbers mask = reference::row_of(tokens.mask, row, tokens.width);
      const auto last = std::find(mask.rbegin(), mask.rend(), 1);
      if (last == mask.rend()) continue;
      const double score = std::clamp(scores[to_size(row)], -3.0, 3.0);
      rewards[to_size(row * tokens.width + (mask.rend() - last) - 1)] += score;
      row_sums.push_back(reference::sum(reference::row_of(kl, row, tokens.width)));
      row_means.push_back(row_sums.back() / reference::sum(mask));
      row_scores.push_back(score + reference::sum(reference::live_values(
                                       reference::row_of(dense, row, tokens.width), mask)));
    }
    const auto& got_rewards = tokens.output();
    ls::reward_stats stats(exec);
    ls::kl_rewards(exec, {.logprobs = args.logprobs,
                          .ref_logprobs = args.ref_logprobs,
                          .scores = tokens.row_input(scores, ls::dtype::f16),
                          .token_scores = tokens.input(dense),
                          .mask = args.mask,
                          .rewards = got_rewards,
                          .stats = stats,
                          .beta = 0.1,
                          .estimator = estimator,
                          .log_ratio_clamp = ratio_limit,
                          .kl_clamp = limit,
                          .score_clip = 3});
    CHECK_CLOSE(got_rewards.read(), rewards);
    const auto got = ls::reduce_stats(exec, ls::local, stats);
    CHECK((got.rows == std::ssize(row_sums) && got.non_finite == 0));
    CHECK_CLOSE(
        {got.kl_per_token, got.kl_per_row, got.kl_per_row_token, got.score},
        {reference::mean(reference::live_values(kl, tokens.mask)), reference::mean(row_sums),
         reference::mean(row_means), reference::mean(row_scores)},
        1e-5);
  }
}

TEST_CASE("k3 neither overflows nor cancels, and keeps a NaN") {
  CHECK_CLOSE(k3_of({-96}, {-1}), {std::exp(20) - 21, 0});
  CHECK_CLOSE(k3_of({-1.5}, {-1}), {0.148721271, -0.648721271}, 2e-7);
  const double d = 0x1p-12;
  CHECK_CLOSE(k3_of({d}, {0})[0] / (std::expm1(-d) + d), 1, 2e-7);
  CHECK(std::isnan(k3_of({std::nan("")}, {-1})[0]));
}

TEST_CASE("a score can go one past the last token, if there is room; an empty row gets none") {
  test_executor exec = default_executor();
  const per_token<> zeros(3, 3);
  const auto mask = rows_of<bool>(3, {1, 0, 0, 0, 1, 1, 0, 0, 0});
  const auto scores = filled(owned<float, ax::batch>(3), {5, HUGE_VAL, 7});
  per_token<> rewards(3, 3);
  ls::reward_stats stats(exec);
  ls::kl_rewards_args<test_space> args{.logprobs = zeros,
                                       .ref_logprobs = zeros,
                                       .scores = scores,
                                       .mask = mask,
                                       .rewards = rewards,
                                       .stats = stats,
                                       .beta = 1,
                                       .score_clip = 6,
                                       .placement = ls::score_placement::after_last_token};
  ls::kl_rewards(exec, args);
  CHECK(values_of(rewards) == numbers{0, 5, 0, 0, 0, 6, 0, 0, 0});
  CHECK(ls::reduce_stats(exec, ls::local, stats).non_finite == 1);
  args.scores = scores.slice(ax::batch{}, 0, 2);
  CHECK_REFUSED(ls::shape_error, ls::kl_rewards(exec, args), "scores is (batch=2)",
                "one value a row");
}

TEST_CASE("the KL controller follows its formula, and a bad update changes nothing") {
  ls::adaptive_kl_controller controller({.beta = 0.2, .target = 6, .horizon = 100});
  CHECK_CLOSE(controller.update(6.6, 50), 0.2 * 1.05, 1e-15);
  CHECK_CLOSE(controller.update(0, 100), 0.21 * 0.8, 1e-15);
  CHECK_REFUSED(ls::argument_error, controller.update(NAN, 1), "kl is nan");
  CHECK_REFUSED(ls::argument_error, controller.update(0, 500), "sequences is 500",
                "horizon of 100");
  CHECK_CLOSE(controller.beta(), 0.168, 1e-15);
  CHECK_REFUSED(ls::argument_error, ls::adaptive_kl_controller({.beta = 0.1, .target = 0}),
                "target is 0");
}
