// Promises of the manual that several calls share, or that the seeded tests seldom meet.
#include <cmath>
#include <functional>
#include <lockstep/lockstep.hpp>
#include <lockstep/rl/custom_loss.hpp>

#include "support/arrays.hpp"

namespace {

using tokens_view = borrowed<float, ax::batch, ax::seq>;
using inputs = std::vector<tokens_view>;

struct tied_loss {
  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& x) const {
    return min(x, X(1)) + 2 * max(x, X(1)) + 4 * clamp(x, X(1), X(1)) + 8 * min(X(1), x) +
           16 * max(X(1), x);
  }
};

}  // namespace

TEST_CASE("an output that is one of the inputs gets the same bits") {
  test_executor exec = default_executor();
  // The fourth input is the mask.
  const std::function<void(const inputs&, tokens_view)> calls[] = {
      [&](const inputs& in, tokens_view out) {
        ls::policy_loss(exec, {in[0], in[1], in[2], in[3], 7, out});
      },
      [&](const inputs& in, tokens_view out) {
        ls::policy_loss(exec, {.logprobs = in[0],
                               .old_logprobs = in[1],
                               .advantages = in[2],
                               .mask = in[3],
                               .normalizer = 7,
                               .grad = out,
                               .ratio = ls::ratio_level::sequence,
                               .ref_logprobs = in[1],
                               .kl_weight = 0.1});
      },
      [&](const inputs& in, tokens_view out) {
        ls::value_loss(exec, {in[0], in[1], in[2], in[3], 7, out});
      },
      [&](const inputs& in, tokens_view out) { ls::aggregate_loss(exec, {in[0], in[3], 7, out}); },
      [&](const inputs& in, tokens_view out) {
        ls::pairwise_loss(exec, {.chosen = in[0],
                                 .rejected = in[1],
                                 .margins = in[2],
                                 .mask = in[3],
                                 .normalizer = 7,
                                 .grad_rejected = out});
      },
      [&](const inputs& in, tokens_view out) {
        ls::dpo_loss(exec, {.chosen = in[0],
                            .rejected = in[1],
                            .ref_chosen = in[2],
                            .ref_rejected = in[0],
                            .mask = in[3],
                            .normalizer = 7,
                            .grad_chosen = out});
      },
      [&](const inputs& in, tokens_view out) {
        ls::importance_weights(exec, {.old_logprobs = in[0],
                                      .rollout_logprobs = in[1],
                                      .mask = in[3],
                                      .weights = out,
                                      .level = ls::weight_level::sequence_mean});
      },
      [&](const inputs& in, tokens_view out) {
        ls::kl_rewards(exec, {.logprobs = in[0],
                              .ref_logprobs = in[1],
                              .token_scores = in[2],
                              .mask = in[3],
                              .rewards = out,
                              .beta = 0.1});
      },
      [&](const inputs& in, tokens_view out) { ls::token_kl(exec, {in[0], in[1], in[3], out}); },
      [&](const inputs& in, tokens_view out) { ls::gae(exec, {in[0], in[1], in[3], out}); },
      [&](const inputs& in, tokens_view out) { ls::whiten(exec, ls::local, {in[0], in[3], out}); }};
  for (const auto& call : calls) {
    for (std::size_t place = 0; place < 4; ++place) {
      CAPTURE(&call - calls);
      CAPTURE(place);
      dice random(1);
      std::vector<per_token<>> owners;
      owners.reserve(4);
      for (int i = 0; i < 3; ++i) owners.push_back(rows_of(2, random.values(600, -1, 0)));
      numbers mask(600);
      for (double& live : mask) live = random.one_in(4) ? 0 : 1;
      owners.push_back(rows_of(2, mask));
      const inputs in(owners.begin(), owners.end());
      per_token<> apart(2, 300);
      call(in, apart);
      call(in, in[place]);
      CHECK(values_of(owners[place]) == values_of(apart));
    }
  }
}

TEST_CASE("a response mask may overwrite its tokens") {
  test_executor exec = default_executor();
  auto tokens = rows_of<int64_t>(2, {5, 2, 2, 7, 0, 0, 0, 0});
  ls::response_mask(exec, {.tokens = tokens, .end_tokens = {2}, .mask = tokens});
  CHECK(values_of(tokens) == numbers{1, 1, 0, 0, 1, 1, 1, 1});
}

TEST_CASE("a token on a bound is not clipped, and a tie follows the first argument") {
  test_executor exec = default_executor();
  const auto ones = rows_of(1, {1, 1});
  const auto signs = rows_of(1, {1, -1});
  per_token<> grad(1, 2);
  ls::policy_stats policy(exec);
  ls::policy_loss(exec, {ones, ones, signs, ls::no_mask, 1, grad, policy, 0, 0});
  CHECK(values_of(grad) == numbers{-1, 1});
  CHECK(ls::reduce_stats(exec, ls::local, policy).clip_fraction == 0);

  // The first value is on its bound. The second's errors are 1 and -1.
  const auto values = rows_of(1, {1, 3});
  const auto old = rows_of(1, {0, 0});
  const auto returns = rows_of(1, {3, 2});
  ls::value_stats critic(exec);
  ls::value_loss(exec, {values, old, returns, ls::no_mask, 1, grad, critic, 1});
  CHECK(values_of(grad) == numbers{-2, 1});
  CHECK(ls::reduce_stats(exec, ls::local, critic).clip_fraction == 0);

  ls::custom_loss(exec, tied_loss{}, {ones, {}, ls::no_mask, 1, grad});
  CHECK(values_of(grad) == numbers{7, 7});
}

TEST_CASE("a log-ratio is bounded to 20 by default and never passes 80, with no gradient beyond") {
  test_executor exec = default_executor();
  const auto far = rows_of(1, {100});
  const auto zero = rows_of(1, {0});
  const auto minus_one = rows_of(1, {-1});
  per_token<> out(1, 1);
  auto grad = rows_of(1, {9});
  ls::loss_stats stats(exec);
  ls::policy_loss_args<test_space> loss{far, zero, minus_one, ls::no_mask, 1, grad, stats};
  ls::token_kl_args<test_space> kl{zero, far, ls::no_mask, out, grad, ls::kl_estimator::k3};
  for (const double bound : {20.0, 80.0}) {
    CAPTURE(bound);
    stats.reset();
    ls::policy_loss(exec, loss);
    CHECK_CLOSE(ls::reduce_stats(exec, ls::local, stats).loss, std::exp(bound));
    CHECK(values_of(grad) == numbers{0});
    ls::token_kl(exec, kl);
    CHECK_CLOSE(values_of(out), {std::expm1(bound) - bound});
    CHECK(values_of(grad) == numbers{0});
    loss.log_ratio_clamp = kl.log_ratio_clamp = std::nullopt;
  }
}

TEST_CASE("the quantile is that of the finite values") {
  test_executor exec = default_executor();
  const auto values = rows_of(1, {1, HUGE_VAL, 2, HUGE_VAL, 3, -HUGE_VAL, std::nan("")});
  per_token<> out(1, 7);
  CHECK(ls::keep_above_quantile(
            exec, ls::local,
            {.values = values, .mask = ls::no_mask, .out = out, .quantile = 0.5}) == 2);
  CHECK(values_of(out) == numbers{0, 1, 1, 1, 1, 0, 1});
}

TEST_CASE("the number of threads changes no sampled token") {
  constexpr int64_t rows = on_host ? 256 : 4;
  const auto logits =
      filled(owned<float, ax::batch, ax::vocab>(rows, 1000), dice(0).values(rows * 1000, -2, 2));
  owned<int64_t, ax::batch> ids(rows);
  for (int64_t row = 0; row < rows; ++row) ids(row) = row;
  const auto tokens_with = [&](int threads) {
    test_executor exec = executor_with_threads(threads);
    owned<int64_t, ax::batch> tokens(rows);
    ls::sample_tokens(exec, logits, {.row_ids = ids, .tokens = tokens, .top_p = 0.9});
    return values_of(tokens);
  };
  CHECK(tokens_with(1) == tokens_with(3));
}

// verl 0.9.1's agg_loss divides the sum by global_batch_size, and then by the mask's width.
TEST_CASE("the manual's recipe for verl's seq-mean-token-sum-norm") {
  test_executor exec = default_executor();
  const auto ones = rows_of(4, numbers(32, 1));
  per_token<> grad(4, 8);
  ls::loss_stats stats(exec);
  ls::policy_loss(
      exec, ls::presets::verl.policy_loss<test_space>(
                {ones, ones, ones, ls::no_mask, ls::count_rows(ls::local, 4) * 8, grad, stats}));
  CHECK(values_of(grad) == numbers(32, -0.03125));
  CHECK(ls::reduce_stats(exec, ls::local, stats).loss == -1);
}
