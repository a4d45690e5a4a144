// The promise that a step's results have the same bits however its rows are split.
#include <lockstep/lockstep.hpp>
#include <lockstep/rl/custom_loss.hpp>

#include <algorithm>

#include "support/arrays.hpp"
#include "support/transports.hpp"

using ls::detail::to_size;

namespace {

/// One response, from its first live token to its last.
struct rollout {
  numbers mask, logprobs, old_logprobs, values;
  double score;
};

std::vector<rollout> make_rollouts(dice& random, int64_t count, int64_t longest) {
  std::vector<rollout> all;
  while (std::ssize(all) < count) {
    const int64_t length = random.one_in(6) ? 0 : random.between(1, longest);
    numbers mask(to_size(length), 1);
    for (std::size_t i = 1; i + 1 < mask.size(); ++i)
      mask[i] = random.one_in(all.size() % 2 == 0 ? 5 : 1000) ? 0 : 1;
    all.push_back({mask, random.values(length, -2, -1), random.values(length, -2, -1),
                   random.values(length, -1, 1), random.values(1, -300, 300)[0]});
  }
  return all;
}

/// Some rollouts, each with its own random padding on both sides.
class micro_batch {
 public:
  micro_batch(dice& random, const std::vector<rollout>& all, std::vector<std::size_t> members)
      : all_(all), members_(std::move(members)) {
    for (const std::size_t member : members_) {
      starts_.push_back(random.between(0, 20));
      width_ =
          std::max(width_, starts_.back() + std::ssize(all[member].mask) + random.between(0, 20));
    }
    tokens.emplace(random, std::ssize(members_), width_, padded(&rollout::mask));
  }

  const token_operand& input(numbers rollout::* field) { return tokens->input(padded(field)); }

  const ls::any_view& scores() {
    numbers values;
    for (const std::size_t member : members_) values.push_back(all_[member].score);
    return tokens->row_input(values);
  }

  /// Appends each member's part of `output` to that rollout's results.
  void collect(const token_operand& output, std::vector<numbers>& results) const {
    const numbers values = output.read();
    for (std::size_t row = 0; row < members_.size(); ++row) {
      const auto first = values.begin() + static_cast<int64_t>(row) * width_ + starts_[row];
      numbers& own = results[members_[row]];
      own.insert(own.end(), first, first + std::ssize(all_[members_[row]].mask));
    }
  }

  std::optional<batch> tokens;

 private:
  [[nodiscard]] numbers padded(numbers rollout::* field) const {
    numbers values(members_.size() * to_size(width_));
    for (std::size_t row = 0; row < members_.size(); ++row) {
      std::ranges::copy(all_[members_[row]].*field,
                        values.begin() + static_cast<int64_t>(row) * width_ + starts_[row]);
    }
    return values;
  }

  const std::vector<rollout>& all_;
  std::vector<std::size_t> members_;
  shape starts_;
  int64_t width_ = 0;
};

struct smooth_loss {
  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& x, const X& y) const {
    return softplus(x * y) + tanh(x - y) * x;
  }
};

struct step_results {
  numbers statistics;
  std::vector<numbers> by_rollout;  ///< Empty for other ranks' rollouts.
};

step_results run_call(test_executor& exec, ls::communicator& comm, dice& random,
                      const std::vector<rollout>& all, const std::vector<std::size_t>& mine,
                      ls::aggregation mode) {
  step_results results{{}, std::vector<numbers>(all.size())};
  micro_batch whole(random, all, mine);
  const auto& mask = whole.tokens->mask_operand();
  const auto& advantages = whole.tokens->output();
  const auto& returns = whole.tokens->output();
  ls::reward_stats reward_stats(exec);
  ls::kl_rewards(exec, {.logprobs = whole.input(&rollout::logprobs),
                        .ref_logprobs = whole.input(&rollout::old_logprobs),
                        .scores = whole.scores(),
                        .mask = mask,
                        .rewards = advantages,
                        .stats = reward_stats,
                        .beta = 0.1,
                        .estimator = ls::kl_estimator::k3});
  ls::gae(exec, {advantages, whole.input(&rollout::values), mask, advantages, returns, 0.99});
  ls::whiten(exec, comm, {advantages, mask, advantages});
  const auto moments = ls::masked_moments(exec, comm, {returns, mask});
  const auto count = ls::count_tokens(exec, comm, {.mask = {mask}});
  whole.collect(advantages, results.by_rollout);

  std::vector<rollout> scored = all;
  for (const std::size_t member : mine) scored[member].values = results.by_rollout[member];
  ls::policy_stats policy_stats(exec);
  ls::value_stats value_stats(exec);
  ls::importance_stats importance_stats(exec);
  ls::policy_stats grpo_stats(exec);
  ls::loss_stats other_stats(exec);
  for (auto next = mine.begin(); next != mine.end();) {
    const auto first = std::exchange(next, next + random.between(1, mine.end() - next));
    micro_batch part(random, scored, {first, next});
    const auto& logprobs = part.input(&rollout::logprobs);
    const auto& old = part.input(&rollout::old_logprobs);
    const auto& whitened = part.input(&rollout::values);
    const auto& live = part.tokens->mask_operand();
    const auto& grad = part.tokens->output();
    ls::policy_loss(exec, {.logprobs = logprobs,
                           .old_logprobs = old,
                           .advantages = whitened,
                           .mask = live,
                           .normalizer = count,
                           .grad = grad,
                           .stats = policy_stats,
                           .aggregation = mode});
    part.collect(grad, results.by_rollout);
    ls::value_loss(exec, {.values = logprobs,
                          .old_values = old,
                          .returns = whitened,
                          .mask = live,
                          .normalizer = count,
                          .grad = grad,
                          .stats = value_stats,
                          .aggregation = mode});
    part.collect(grad, results.by_rollout);
    const auto& weights = part.tokens->output();
    ls::importance_weights(exec, {.old_logprobs = logprobs,
                                  .rollout_logprobs = old,
                                  .mask = live,
                                  .weights = weights,
                                  .stats = importance_stats,
                                  .level = ls::weight_level::sequence_mean});
    for (int objective = 0; objective < 4; ++objective) {
      ls::policy_loss(exec, {.logprobs = logprobs,
                             .old_logprobs = old,
                             .advantages = part.scores(),
                             .mask = live,
                             .normalizer = count,
                             .grad = grad,
                             .stats = grpo_stats,
                             .ratio = static_cast<ls::ratio_level>((objective + 1) % 3),
                             .weights = weights,
                             .aggregation = mode,
                             .objective = static_cast<ls::policy_objective>(objective),
                             .ref_logprobs = old,
                             .kl_weight = 0.04});
      part.collect(grad, results.by_rollout);
    }
    ls::pairwise_loss(exec, {.chosen = logprobs,
                             .rejected = old,
                             .mask = live,
                             .normalizer = count,
                             .grad_chosen = grad,
                             .stats = other_stats,
                             .aggregation = mode});
    part.collect(grad, results.by_rollout);
    ls::custom_loss(exec, smooth_loss{}, {logprobs, {old}, live, count, grad, other_stats, mode});
    part.collect(grad, results.by_rollout);
  }
  const auto reward = ls::reduce_stats(exec, comm, reward_stats);
  const auto policy = ls::reduce_stats(exec, comm, policy_stats);
  const auto critic = ls::reduce_stats(exec, comm, value_stats);
  results.statistics = {
      moments.mean,      moments.variance,  reward.kl_per_token,  reward.kl_per_row_token,
      reward.score,      policy.loss,       policy.clip_fraction, policy.approx_kl_k3,
      policy.ratio_min,  policy.ratio_max,  critic.loss,          critic.explained_variance,
      critic.values.std, critic.returns.min};
  const auto importance = ls::reduce_stats(exec, comm, importance_stats);
  const auto grpo = ls::reduce_stats(exec, comm, grpo_stats);
  results.statistics.insert(
      results.statistics.end(),
      {importance.gap_mean, importance.effective_fraction, grpo.loss, grpo.kl_per_token,
       grpo.kl_per_row, ls::reduce_stats(exec, comm, other_stats).loss});
  return results;
}

#if defined(LOCKSTEP_TEST_ON_CUDA)
/// A process that has used CUDA cannot fork its ranks.
void on_ranks(int ranks, const rank_function& body) {
  CHECK_NOTHROW(over_threads::run(ranks, body));
}
test_executor plainest_executor() { return default_executor(); }
#else
void on_ranks(int ranks, const rank_function& body) { check_on_ranks(ranks, body); }
test_executor plainest_executor() {
  return test_executor({.threads = 1, .simd = ls::simd_level::baseline});
}

numbers logprobs_and_gradient(ls::simd_level level, ls::dtype type) {
  ls::cpu_executor exec({.simd = level});
  dice random(8);
  const stored logits(type, {1, 4, 5003}, random.values(4 * 5003, -30, 30, type));
  const auto ids = rows_of<int>(1, {0, 1, 2, 5002});
  const auto upstream = rows_of(1, {1, -2, 3, 0.1});
  per_token<> logprobs(1, 4);
  per_token<> entropy(1, 4);
  ls::token_logprobs_grad(exec, logits.any(),
                          {.tokens = ids,
                           .grad_logprobs = upstream,
                           .grad_entropy = upstream,
                           .grad = logits.any(),
                           .logprobs = logprobs,
                           .entropy = entropy,
                           .temperature = 0.9});
  numbers all = logits.read();
  all.insert(all.end(), logprobs.begin(), logprobs.end());
  all.insert(all.end(), entropy.begin(), entropy.end());
  return all;
}

/// The results of the other calls along a vocabulary, which are large enough for threads.
std::vector<numbers> along_the_vocabulary(ls::cpu_executor exec) {
  constexpr int64_t rows = 64;
  constexpr int64_t vocab = 9001;
  dice random(9);
  const auto draw = [&] {
    return filled(owned<float, ax::batch, ax::seq, ax::vocab>(1, rows, vocab),
                  random.values(rows * vocab, -9, 9));
  };
  auto logits = draw();
  auto other = draw();
  const auto upstream = rows_of(1, random.values(rows, -1, 1));
  const auto ids = filled(owned<int, ax::batch>(rows), random.values(rows, 0, 1e6, ls::dtype::i32));
  per_token<> kl(1, rows);
  owned<int, ax::batch> tokens(rows);
  owned<float, ax::batch> logprobs(rows);
  ls::sample_tokens(exec, borrowed<float, ax::batch, ax::vocab>(logits.data(), rows, vocab),
                    {.row_ids = ids,
                     .tokens = tokens,
                     .filtered_logprobs = logprobs,
                     .top_k = 5000,
                     .top_p = 0.9,
                     .min_p = 1e-4});
  ls::soft_cap(exec, logits, {.out = logits, .cap = 5});
  ls::full_kl(exec, logits, {.ref_logits = other, .kl = kl, .grad_kl = upstream, .grad = other});
  ls::soft_cap_grad(exec, logits, {.grad_out = other, .grad = other, .cap = 5});
  const double norm = ls::gradient_norm(exec, ls::local, {.sharded = {logits, other}});
  return {values_of(tokens), values_of(logprobs), values_of(logits),
          values_of(kl),     values_of(other),    {norm}};
}

#endif

}  // namespace

TEST_CASE("ranks, micro-batches, padding, threads and SIMD level change no bit") {
  for (int seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    dice common(seed);
    const auto all = seed == 1 ? make_rollouts(common, on_host ? 2500 : 200, 30)
                               : make_rollouts(common, seed, seed % 5 == 0 ? 2500 : 60);
    const auto mode = static_cast<ls::aggregation>(seed % 3);
    std::vector<std::size_t> order(all.size());
    std::iota(order.begin(), order.end(), 0);
    test_executor plain = plainest_executor();
    const step_results expected = run_call(plain, ls::local, common, all, order, mode);
    CHECK(std::ranges::all_of(expected.statistics,
                              [](double value) { return std::isfinite(value); }));

    const int ranks = static_cast<int>(common.between(2, 4));
    std::vector<std::vector<std::size_t>> shares(to_size(ranks));
    const int64_t first_with_rows = common.between(0, 1);
    for (const std::size_t member : order) {
      auto& share = shares[to_size(common.between(first_with_rows, ranks - 1))];
      share.insert(share.begin() + common.between(0, std::ssize(share)), member);
    }
    on_ranks(ranks, [&](ls::communicator& comm) {
      test_executor exec = executor_with_threads(1 + comm.rank());
      dice own(1000 * seed + comm.rank());
      const auto& mine = shares[to_size(comm.rank())];
      const step_results got = run_call(exec, comm, own, all, mine, mode);
      EXPECT(got.statistics == expected.statistics);
      for (const std::size_t member : mine)
        EXPECT(got.by_rollout[member] == expected.by_rollout[member]);
    });
  }
}

TEST_CASE("a rank with one minibatch fewer is caught in whiten, before any output changes") {
  on_ranks(2, [](ls::communicator& comm) {
    test_executor exec = default_executor();
    auto values = rows_of(1, {1, 2});
    const auto mismatch = thrown_by<ls::collective_mismatch>([&] {
      if (comm.rank() == 0) ls::whiten(exec, comm, {values, ls::no_mask, values});
      static_cast<void>(ls::count_tokens(exec, comm, {.mask = values}));
    });
    EXPECT_SAYS(mismatch, "rank 0: whiten at split_test.cpp:", "rank 1: count_tokens");
    EXPECT(values_of(values) == numbers{1, 2});
  });
}

TEST_CASE("different kinds of statistics do not merge, even under one label") {
  on_ranks(2, [](ls::communicator& comm) {
    test_executor exec = default_executor();
    const auto reduce = [&](const auto& stats) {
      static_cast<void>(ls::reduce_stats(exec, comm, stats, {.label = "log"}));
    };
    const auto mismatch = thrown_by<ls::collective_mismatch>(
        [&] { comm.rank() == 0 ? reduce(ls::policy_stats(exec)) : reduce(ls::value_stats(exec)); });
    EXPECT_SAYS(mismatch, "policy_stats", "value_stats");
  });
}

#if !defined(LOCKSTEP_TEST_ON_CUDA)
TEST_CASE("log-probs and their gradient have the baseline's bits") {
  for (const auto type : {ls::dtype::f32, ls::dtype::bf16, ls::dtype::f16}) {
    CHECK(logprobs_and_gradient(ls::cpu_executor().simd(), type) ==
          logprobs_and_gradient(ls::simd_level::baseline, type));
  }
}

TEST_CASE("so have sampling, the soft cap, the full KL and the norm, on any threads") {
  CHECK((along_the_vocabulary(ls::cpu_executor({.threads = 3})) ==
         along_the_vocabulary(plainest_executor())));
}
#endif
