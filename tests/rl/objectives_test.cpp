// Every form of the policy loss, against its definition and that definition's differences.
#include <lockstep/lockstep.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"
#include "support/transports.hpp"

using ls::policy_objective;
using ls::ratio_level;
using ls::detail::to_size;

namespace {

struct policy_case {
  policy_objective objective;
  ratio_level level;
  bool times_ratio;
  double kl_weight;
  double entropy_weight;
  std::size_t width;
  numbers mask, logprobs, old, advantages, weights, ref, entropy;

  /// What has no gradient is computed from `logprobs`, and the rest from `moved`.
  [[nodiscard]] double loss(const numbers& moved) const {
    double total = 0;
    for (std::size_t i = 0; i < mask.size(); ++i) {
      if (mask[i] == 0) continue;
      const double held =
          level == ratio_level::token ? logprobs[i] - old[i] : row_mean(logprobs, i);
      const double r = std::exp(level == ratio_level::sequence ? row_mean(moved, i)
                                                               : held + moved[i] - logprobs[i]);
      const double a = advantages[i];
      const double k = a > 0 ? 2 : 3;
      const double forms[] = {std::max(-a * r, -a * std::clamp(r, 0.9, 1.15)),
                              -a * std::clamp(std::exp(held), 0.9, 1.15) * moved[i],
                              -a * 4 / k / (1 + std::exp(-k * (r - 1))), -a * moved[i]};
      const double d = moved[i] - ref[i];
      total +=
          weights[i] * forms[static_cast<int>(objective)] +
          kl_weight * (std::exp(-d) - 1 + d) * (times_ratio ? std::exp(moved[i] - old[i]) : 1) -
          entropy_weight * entropy[i];
    }
    return total / 7;
  }

  [[nodiscard]] double row_mean(const numbers& of, std::size_t token) const {
    numbers gaps;
    for (std::size_t i = token / width * width; i < (token / width + 1) * width; ++i) {
      if (mask[i] != 0) gaps.push_back(of[i] - old[i]);
    }
    return reference::mean(gaps);
  }
};

}  // namespace

TEST_CASE("each objective at each level, with and without the KL and entropy terms") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 96 : 24); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 3, 21);
    const auto draw = [&](double low, double high) {
      return random.values(tokens.size(), low, high);
    };
    const bool has_terms = seed / 12 % 2 == 0;
    const policy_case given{static_cast<policy_objective>(seed % 4),
                            static_cast<ratio_level>(seed % 3),
                            random.one_in(2),
                            has_terms ? 0.3 : 0,
                            has_terms ? 0.1 : 0,
                            to_size(tokens.width),
                            tokens.mask,
                            draw(-1.3, -1),
                            draw(-1.4, -0.9),
                            draw(-1, 1),
                            draw(0, 2),
                            draw(-2, 0),
                            draw(0, 3)};
    const auto& logprobs = tokens.input(given.logprobs);
    const auto& entropy = tokens.input(given.entropy);
    ls::policy_stats stats(exec);
    ls::policy_loss_args<test_space> args{.logprobs = logprobs,
                                          .old_logprobs = tokens.input(given.old),
                                          .advantages = tokens.input(given.advantages),
                                          .mask = tokens.mask_operand(),
                                          .normalizer = 7,
                                          .grad = logprobs,
                                          .stats = stats,
                                          .clip_low = 0.1,
                                          .clip_high = 0.15,
                                          .ratio = given.level,
                                          .weights = tokens.input(given.weights),
                                          .objective = given.objective,
                                          .sapo_positive = 2,
                                          .sapo_negative = 3,
                                          .kl_weight = given.kl_weight,
                                          .kl_times_ratio = given.times_ratio,
                                          .entropy_weight = given.entropy_weight};
    if (has_terms) {
      args.ref_logprobs = tokens.input(given.ref);
      args.entropy = entropy;
      args.grad_entropy = entropy;
    }
    ls::policy_loss(exec, args);
    const auto summary = ls::reduce_stats(exec, ls::local, stats);
    CHECK_CLOSE(summary.loss, given.loss(given.logprobs));
    CHECK_CLOSE(
        logprobs.read(),
        reference::gradient([&](const numbers& at) { return given.loss(at); }, given.logprobs));
    CHECK(summary.non_finite == 0);
    if (!has_terms) continue;
    CHECK_CLOSE(entropy.read(),
                reference::zeroed_where_masked(numbers(tokens.mask.size(), -0.1 / 7), tokens.mask));
    CHECK_CLOSE(summary.entropy,
                reference::mean(reference::live_values(given.entropy, tokens.mask)));
  }
}

TEST_CASE("an estimator can keep its value and take k2's gradient") {
  test_executor exec = default_executor();
  const auto logprobs = rows_of(1, {-1, -3});
  const auto ref = rows_of(1, {-1.5, -1});
  per_token<> kl(1, 2);
  per_token<> grad(1, 2);
  ls::token_kl(exec, {logprobs, ref, ls::no_mask, kl, grad, ls::kl_estimator::k3_with_k2_gradient});
  CHECK_CLOSE(values_of(kl), {std::exp(-0.5) - 0.5, std::exp(2) - 3});
  CHECK(values_of(grad) == numbers{0.5, -2});
  ls::token_kl(exec, {logprobs, ref, ls::no_mask, kl, grad, ls::kl_estimator::k1_with_k2_gradient});
  CHECK((values_of(kl) == numbers{0.5, -2} && values_of(grad) == numbers{0.5, -2}));
}

TEST_CASE("each preset's KL has its trainer's clamps") {
  test_executor exec = default_executor();
  const auto logprobs = rows_of(1, {-31});
  const auto ref = rows_of(1, {-1});
  per_token<> kl(1, 1);
  const auto estimate = [&](const ls::preset& trainer, ls::kl_estimator estimator) {
    ls::token_kl(exec,
                 trainer.token_kl<test_space>({logprobs, ref, ls::no_mask, kl, {}, estimator}));
    return values_of(kl)[0];
  };
  CHECK(estimate(ls::presets::verl, ls::kl_estimator::k1) == -30);
  CHECK(estimate(ls::presets::verl, ls::kl_estimator::k3) == 10);
  CHECK(estimate(ls::presets::openrlhf, ls::kl_estimator::k1) == -10);
  CHECK_CLOSE(estimate(ls::presets::trl, ls::kl_estimator::k3), std::exp(30) - 31);
}

TEST_CASE("TRL 1.21 multiplies the KL by the ratio, and the older preset does not") {
  test_executor exec = default_executor();
  const auto logprobs = rows_of(1, {-1});
  const auto ref = rows_of(1, {-2});
  const auto zeros = rows_of(1, {0});
  per_token<> grad(1, 1);
  ls::policy_loss_args<test_space> args{logprobs, logprobs, zeros, ls::no_mask, 1, grad};
  args.ref_logprobs = ref;
  args.kl_weight = 1;
  ls::policy_loss(exec, ls::presets::trl_1_21.policy_loss(args));
  CHECK_CLOSE(values_of(grad), {1});
  ls::policy_loss(exec, ls::presets::trl.policy_loss(args));
  CHECK_CLOSE(values_of(grad), {1 - std::exp(-1)});
}

TEST_CASE("a preset leaves the options that the caller gave") {
  const auto zeros = rows_of(1, {0});
  per_token<> out(1, 1);
  ls::policy_loss_args<test_space> loss{zeros, zeros, zeros, ls::no_mask, 1};
  CHECK(*ls::presets::verl.policy_loss(loss).kl_clamp == 10);
  CHECK(!ls::presets::trl.policy_loss(loss).log_ratio_clamp);
  CHECK(!ls::presets::trl.policy_loss(loss).kl_log_ratio_clamp);
  loss.kl_clamp = loss.log_ratio_clamp = loss.kl_log_ratio_clamp = 4;
  loss.ratio = ratio_level::sequence_token;
  for (const ls::preset& trainer : {ls::presets::verl, ls::presets::trl}) {
    const auto set = trainer.policy_loss(loss);
    CHECK(numbers{*set.kl_clamp, *set.log_ratio_clamp, *set.kl_log_ratio_clamp} == numbers(3, 4));
    CHECK(set.ratio == ratio_level::sequence_token);
  }
  ls::whiten_args<test_space> whiten{zeros, ls::no_mask, out};
  CHECK(ls::presets::openrlhf.whiten(whiten).eps == 0);
  whiten.eps = 0.5;
  whiten.unbiased = false;
  CHECK(ls::presets::verl.whiten(whiten).eps == 0.5);
  CHECK(!ls::presets::verl.whiten(whiten).unbiased);
}

TEST_CASE("the ratio's clamp and the KL's are apart") {
  test_executor exec = default_executor();
  const auto logprobs = rows_of(1, {-4, -4});
  const auto ref = rows_of(1, {-1, -1});
  const auto zeros = rows_of(1, {0, 0});
  const auto summary_with = [&](double of_ratio, double of_kl) {
    ls::policy_stats stats(exec);
    ls::policy_loss_args<test_space> args{logprobs, logprobs, zeros, ls::no_mask, 1, {}, stats};
    args.ref_logprobs = ref;
    args.log_ratio_clamp = of_ratio;
    args.kl_log_ratio_clamp = of_kl;
    ls::policy_loss(exec, args);
    return ls::reduce_stats(exec, ls::local, stats);
  };
  CHECK_CLOSE(summary_with(1, 20).kl_per_token, std::exp(3) - 4);
  CHECK_CLOSE(summary_with(20, 1).kl_per_row, 2 * (std::exp(1) - 2));
  CHECK_REFUSED(ls::argument_error, summary_with(1, -1), "kl_log_ratio_clamp is -1");
}

TEST_CASE("a clamped ratio that multiplies the KL term has no gradient of its own") {
  test_executor exec = default_executor();
  auto logprobs = rows_of(1, {-1});
  const auto old = rows_of(1, {-4});
  const auto zeros = rows_of(1, {0});
  ls::policy_loss_args<test_space> args{logprobs, old, zeros, ls::no_mask, 1, logprobs};
  args.log_ratio_clamp = 2;
  args.ref_logprobs = zeros;
  args.kl_weight = 1;
  args.kl_times_ratio = true;
  ls::policy_loss(exec, args);
  CHECK_CLOSE(values_of(logprobs), {(1 - std::exp(1)) * std::exp(2)});
}

TEST_CASE("one clipped token makes its row a clipped one") {
  test_executor exec = default_executor();
  const auto logprobs = rows_of(4, {-1, 0, 0, 1, 1, 1, 0, 0});
  const auto advantages = rows_of(4, {-1, -1, 1, 1, 1, 1, 1, 1});
  const auto old = rows_of(4, numbers(8, 0));
  ls::policy_stats stats(exec);
  ls::policy_loss(exec, {logprobs, old, advantages, ls::no_mask, 8, {}, stats});
  const auto got = ls::reduce_stats(exec, ls::local, stats);
  CHECK(numbers{got.row_clip_low_fraction, got.row_clip_high_fraction} == numbers{0.25, 0.5});
}

TEST_CASE("terms without their operands are refused") {
  test_executor exec = default_executor();
  const auto zeros = rows_of(1, {0});
  const ls::policy_loss_args<test_space> plain{zeros, zeros, zeros, ls::no_mask, 1};
  auto args = plain;
  args.kl_weight = 0.1;
  CHECK_REFUSED(ls::argument_error, ls::policy_loss(exec, args), "ref_logprobs is missing");
  args = plain;
  args.entropy_weight = 0.1;
  CHECK_REFUSED(ls::argument_error, ls::policy_loss(exec, args), "entropy is missing");
  args = plain;
  args.objective = policy_objective::sapo;
  args.dual_clip = 3;
  CHECK_REFUSED(ls::argument_error, ls::policy_loss(exec, args), "dual_clip is 3");
}

TEST_CASE("every rank learns the count and the first place of non-finite inputs") {
  over_threads::run(3, [](ls::communicator& comm) {
    test_executor exec = default_executor();
    auto mask = filled(per_token<int>(3, 700), numbers(2100, 1));
    for (int column = 0; column < 5; ++column) mask(1, column) = 0;
    const per_token<> good(3, 700);
    per_token<> bad(3, 700);
    bad(1, 2) = NAN;  // Masked.
    if (comm.rank() > 0) {
      bad(1, 690) = bad(2, 0) = NAN;
      bad(1, 300 / comm.rank()) = -HUGE_VALF;
    }
    const auto check = [&](auto stats, const auto& add) {
      add(good, stats);
      EXPECT(!ls::reduce_stats(exec, comm, stats).first_non_finite);
      auto later = stats;
      add(bad, later);
      add(bad, later);
      stats.merge(later);
      const auto summary = ls::reduce_stats(exec, comm, stats);
      EXPECT(summary.non_finite == 12 &&
             summary.first_non_finite == ls::token_origin{1, 2, 1, 300});
      stats.reset();
      add(bad, stats);
      EXPECT(ls::reduce_stats(exec, comm, stats).first_non_finite ==
             ls::token_origin{1, 0, 1, 300});
    };
    const auto policy = [&](const auto& old, auto& stats) {
      ls::policy_loss(exec, {good, old, good, mask, 1, {}, stats});
    };
    check(ls::policy_stats(exec), policy);
    check(ls::loss_stats(exec), policy);
    check(ls::value_stats(exec), [&](const auto& returns, auto& stats) {
      ls::value_loss(exec, {good, good, returns, mask, 1, {}, stats});
    });
    per_token<> out(3, 700);
    check(ls::reward_stats(exec), [&](const auto& ref, auto& stats) {
      ls::kl_rewards(exec, {good, ref, {}, {}, mask, out, stats, 0.1});
    });
    check(ls::importance_stats(exec), [&](const auto& rollout, auto& stats) {
      ls::importance_weights(exec, {good, rollout, mask, out, {}, stats});
    });
  });
}
