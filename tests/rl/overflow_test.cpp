// Finite inputs near the ends of float's range give the finite result, or count as non-finite.
#include <cfloat>
#include <cmath>
#include <lockstep/rl/aggregate_loss.hpp>
#include <lockstep/rl/custom_loss.hpp>
#include <lockstep/rl/importance_weights.hpp>
#include <lockstep/rl/kl_rewards.hpp>
#include <lockstep/rl/policy_loss.hpp>
#include <lockstep/rl/preference_loss.hpp>
#include <lockstep/rl/row_values.hpp>
#include <lockstep/rl/token_filters.hpp>
#include <lockstep/rl/value_loss.hpp>
#include <lockstep/rl/whiten.hpp>

#include "support/arrays.hpp"

namespace {

per_token<> row_of_equal(std::size_t length, double value) {
  return rows_of(1, numbers(length, value));
}

/// `first` in the first half of a row, and `second` in the rest.
numbers halves(std::size_t length, double first, double second) {
  numbers values(length / 2, first);
  values.resize(length, second);
  return values;
}

/// A GPU sums a row in double, and so gives the result where the CPU counts.
bool is_right_or_counted(const ls::batch_counts& counts, double actual, double expected) {
  if (counts.non_finite > 0) return counts.first_non_finite.has_value() && !std::isfinite(actual);
  return first_difference(actual, expected) == no_difference;
}

bool counts_only_column(const ls::batch_counts& counts, int64_t column) {
  return counts.non_finite == 1 && counts.first_non_finite == ls::token_origin{0, 0, 0, column};
}

struct identity_loss {
  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& x) const {
    return x;
  }
};

struct product_loss {
  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& x, const X& y) const {
    return x * y;
  }
};

struct fixture {
  test_executor exec = default_executor();

  template <class Stats, class Call>
  auto summary_of(const Call& call) {
    Stats stats(exec);
    call(stats);
    return ls::reduce_stats(exec, ls::local, stats);
  }
};

}  // namespace

TEST_CASE_FIXTURE(fixture, "a loss or a statistic whose row overflows is right, or is counted") {
  for (const std::size_t n : {64U, 3000U}) {
    CAPTURE(n);
    const auto huge = row_of_equal(n, 1e37);
    const auto roots = row_of_equal(n, 4e18);
    const auto zeros = row_of_equal(n, 0);
    const auto plain = summary_of<ls::loss_stats>(
        [&](auto& stats) { ls::aggregate_loss(exec, {huge, ls::no_mask, n, {}, stats}); });
    CHECK(is_right_or_counted(plain, plain.loss, 1e37));
    const auto custom = summary_of<ls::loss_stats>([&](auto& stats) {
      ls::custom_loss(exec, identity_loss{}, {huge, {}, ls::no_mask, n, {}, stats});
    });
    CHECK(is_right_or_counted(custom, custom.loss, 1e37));
    const auto policy = summary_of<ls::policy_stats>([&](auto& stats) {
      ls::policy_loss(exec, {zeros, zeros, huge, ls::no_mask, n, {}, stats});
    });
    CHECK(is_right_or_counted(policy, policy.loss, -1e37));
    const auto critic = summary_of<ls::value_stats>([&](auto& stats) {
      ls::value_loss(exec, {roots, roots, zeros, ls::no_mask, n, {}, stats});
    });
    CHECK(is_right_or_counted(critic, critic.loss, 8e36));
    const auto apart = rows_of(1, halves(n, 4e18, -4e18));
    const auto spread = summary_of<ls::value_stats>([&](auto& stats) {
      ls::value_loss(exec, {apart, apart, apart, ls::no_mask, n, {}, stats});
    });
    CHECK(is_right_or_counted(spread, spread.values.std, 4e18));
    const auto pairs = summary_of<ls::preference_stats>([&](auto& stats) {
      ls::pairwise_loss(exec, {.chosen = zeros, .rejected = huge, .normalizer = n, .stats = stats});
    });
    CHECK(is_right_or_counted(pairs, pairs.loss, 1e37));
    per_token<> out(1, n);
    const auto rewards = summary_of<ls::reward_stats>([&](auto& stats) {
      ls::kl_rewards(exec, {.logprobs = huge,
                            .ref_logprobs = zeros,
                            .mask = ls::no_mask,
                            .rewards = out,
                            .stats = stats,
                            .beta = 1});
    });
    CHECK(is_right_or_counted(rewards, rewards.kl_per_token, 1e37));
    const auto weights = summary_of<ls::importance_stats>([&](auto& stats) {
      ls::importance_weights(exec, {.old_logprobs = huge,
                                    .rollout_logprobs = zeros,
                                    .mask = ls::no_mask,
                                    .weights = out,
                                    .stats = stats});
    });
    CHECK(is_right_or_counted(weights, weights.gap_mean, 1e37));
  }
}

TEST_CASE_FIXTURE(fixture,
                  "a token whose own loss overflows is counted, or else the first of its row") {
  const auto zeros = rows_of(1, {0, 0, 0});
  const auto large = rows_of(1, {0, 1e20, 0});
  const auto most = rows_of(1, {0, -FLT_MAX, 0});
  const auto least = rows_of(1, {0, FLT_MAX, 0});
  const auto ones = rows_of(1, {1, 1, 1});
  per_token<> out(1, 3);
  for (const auto objective : {ls::policy_objective::clipped, ls::policy_objective::cispo}) {
    CHECK(counts_only_column(summary_of<ls::loss_stats>([&](auto& stats) {
                               ls::policy_loss(exec, {.logprobs = ones,
                                                      .old_logprobs = zeros,
                                                      .advantages = most,
                                                      .mask = ls::no_mask,
                                                      .normalizer = 3,
                                                      .stats = stats,
                                                      .objective = objective});
                             }),
                             objective == ls::policy_objective::clipped ? 0 : 1));
  }
  CHECK(counts_only_column(summary_of<ls::loss_stats>([&](auto& stats) {
                             ls::value_loss(exec, {large, large, zeros, ls::no_mask, 3, {}, stats});
                           }),
                           0));
  CHECK(counts_only_column(
      summary_of<ls::loss_stats>([&](auto& stats) {
        ls::pairwise_loss(exec,
                          {.chosen = most, .rejected = least, .normalizer = 3, .stats = stats});
      }),
      1));
  CHECK(counts_only_column(summary_of<ls::reward_stats>([&](auto& stats) {
                             ls::kl_rewards(exec, {.logprobs = large,
                                                   .ref_logprobs = zeros,
                                                   .mask = ls::no_mask,
                                                   .rewards = out,
                                                   .stats = stats,
                                                   .beta = 1,
                                                   .estimator = ls::kl_estimator::k2});
                           }),
                           1));
}

TEST_CASE_FIXTURE(fixture, "a NaN that spreads through its row's ratio is counted where it began") {
  const auto ones = rows_of(1, {1, 1, 1});
  const auto broken = rows_of(1, {1, std::nan(""), 1});
  for (const auto level : {ls::ratio_level::sequence, ls::ratio_level::sequence_token}) {
    for (int place = 0; place < 5; ++place) {
      CAPTURE(place);
      const auto input = [&](int at) { return (at == place ? broken : ones).view(); };
      CHECK(counts_only_column(summary_of<ls::loss_stats>([&](auto& stats) {
                                 ls::policy_loss(exec, {.logprobs = input(0),
                                                        .old_logprobs = input(1),
                                                        .advantages = input(2),
                                                        .mask = ls::no_mask,
                                                        .normalizer = 3,
                                                        .stats = stats,
                                                        .ratio = level,
                                                        .ref_logprobs = input(3),
                                                        .entropy = input(4)});
                               }),
                               1));
    }
  }
}

TEST_CASE_FIXTURE(fixture, "a gradient that overflows under its scale is counted") {
  const auto zeros = rows_of(1, {0, 0, 0});
  const auto large = rows_of(1, {0, 1e15, 0});
  per_token<> grad(1, 3);
  const auto non_finite_with = [&](const auto& call) {
    const int64_t counted = summary_of<ls::loss_stats>(call).non_finite;
    CHECK(std::isinf(grad(0, 1)));
    return counted;
  };
  for (const auto level : {ls::ratio_level::token, ls::ratio_level::sequence}) {
    CHECK(non_finite_with([&](auto& stats) {
            ls::policy_loss(exec, {.logprobs = zeros,
                                   .old_logprobs = zeros,
                                   .advantages = large,
                                   .mask = ls::no_mask,
                                   .normalizer = 1,
                                   .grad = grad,
                                   .stats = stats,
                                   .ratio = level,
                                   .grad_scale = 1e30});
          }) == (level == ls::ratio_level::token ? 1 : 3));
  }
  CHECK(non_finite_with([&](auto& stats) {
          ls::value_loss(exec, {large, large, zeros, ls::no_mask, 1e-30, grad, stats});
        }) == 1);
  CHECK(non_finite_with([&](auto& stats) {
          ls::custom_loss(exec, product_loss{}, {zeros, {large}, ls::no_mask, 1e-30, grad, stats});
        }) == 1);
  CHECK(non_finite_with([&](auto& stats) {
          ls::aggregate_loss(exec, {zeros, ls::no_mask, 1e-40, grad, stats});
        }) == 3);
  CHECK(non_finite_with([&](auto& stats) {
          ls::pairwise_loss(exec, {.chosen = large,
                                   .rejected = zeros,
                                   .normalizer = 1e-30,
                                   .grad_chosen = grad,
                                   .stats = stats,
                                   .centering = 1});
        }) == 1);
}

TEST_CASE_FIXTURE(fixture, "whitening reaches both ends of float's range") {
  const auto whitened = [&](const numbers& values, bool per_row, double eps) {
    auto row = rows_of(1, values);
    ls::whiten(exec, ls::local,
               {.values = row,
                .mask = ls::no_mask,
                .out = row,
                .eps = eps,
                .unbiased = false,
                .per_row = per_row});
    return values_of(row);
  };
  for (const bool per_row : {false, true}) {
    for (const std::size_t n : {3U, 3000U}) {
      CAPTURE(n);
      const double root = std::sqrt(static_cast<double>(n - 1));
      numbers values(n, FLT_MAX);
      numbers expected(n, 1 / root);
      values[0] = -FLT_MAX;
      expected[0] = -root;
      CHECK_CLOSE(whitened(values, per_row, 1e-8), expected, 4e-6);
    }
    CHECK(whitened({1e30, 1e30}, per_row, 1e-90) == numbers{0, 0});
    if (!flushes_subnormals) CHECK_CLOSE(whitened({0, 0x3p-149}, per_row, 0), {-1, 1});
  }
}

TEST_CASE_FIXTURE(fixture, "a row's sum or mean is finite wherever float can hold it") {
  constexpr std::size_t n = 3000;
  const auto huge = row_of_equal(n, FLT_MAX);
  const auto cancelling = rows_of(1, halves(n, 0x1p127, -0x1p127));
  const auto zeros = row_of_equal(n, 0);
  owned<float, ax::batch> one(1);
  ls::sum_tokens(exec, {.values = cancelling, .mask = ls::no_mask, .out = one});
  CHECK(one(0) == 0);
  ls::sum_tokens(exec, {.values = huge, .mask = ls::no_mask, .out = one, .mean = true});
  CHECK_CLOSE(one(0), FLT_MAX);

  per_token<> out(1, n);
  ls::importance_weights(exec, {.old_logprobs = cancelling,
                                .rollout_logprobs = zeros,
                                .mask = ls::no_mask,
                                .weights = out,
                                .level = ls::weight_level::sequence_sum});
  CHECK(values_of(out) == numbers(n, 1));
  one(0) = -1;
  ls::drop_stale_rows(exec, {.logprobs = zeros,
                             .rollout_logprobs = cancelling,
                             .advantages = one,
                             .mask = ls::no_mask,
                             .out = out,
                             .limit = -1});
  CHECK(values_of(out) == numbers(n, 0));
}

TEST_CASE_FIXTURE(fixture,
                  "weights of any size are normalized, and an infinite one stays visible") {
  const auto normalized = [&](const numbers& weights) {
    auto row = rows_of(1, weights);
    ls::normalize_weights(exec, ls::local, {.weights = row, .mask = ls::no_mask, .out = row});
    return values_of(row);
  };
  CHECK_CLOSE(normalized(halves(64, 1e38, 3e38)), halves(64, 0.5, 1.5));
  numbers sparse(64, 0);
  numbers expected = sparse;
  sparse[5] = 2e-38;
  expected[5] = 64;
  CHECK_CLOSE(normalized(sparse), expected);
  CHECK_CLOSE(normalized({1, HUGE_VAL}), {0, std::nan("")});
}

TEST_CASE_FIXTURE(fixture, "a score that overflows its token's reward is counted") {
  const auto zeros = rows_of(1, {0, 0, 0});
  const auto token_scores = rows_of(1, {-3e38, 0, 3e38});
  owned<float, ax::batch> scores(1);
  scores(0) = 3e38F;
  auto rewards = rows_of(1, {0, 0, 0});
  CHECK(counts_only_column(summary_of<ls::reward_stats>([&](auto& stats) {
                             ls::kl_rewards(exec, {.logprobs = zeros,
                                                   .ref_logprobs = zeros,
                                                   .scores = scores,
                                                   .token_scores = token_scores,
                                                   .mask = ls::no_mask,
                                                   .rewards = rewards,
                                                   .stats = stats,
                                                   .beta = 1});
                           }),
                           2));
}

TEST_CASE_FIXTURE(fixture, "an entropy gradient that overflows is counted") {
  const auto zeros = rows_of(1, {0, 0, 0});
  auto grad = rows_of(1, {0, 0, 0});
  auto grad_entropy = rows_of(1, {0, 0, 0});
  CHECK(summary_of<ls::loss_stats>([&](auto& stats) {
          ls::policy_loss(exec, {.logprobs = zeros,
                                 .old_logprobs = zeros,
                                 .advantages = zeros,
                                 .mask = ls::no_mask,
                                 .normalizer = 1,
                                 .grad = grad,
                                 .stats = stats,
                                 .grad_scale = 1e38,
                                 .entropy = zeros,
                                 .entropy_weight = 10,
                                 .grad_entropy = grad_entropy});
        }).non_finite == 1);
}
