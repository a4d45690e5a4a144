// A loss and its gradient in one call, against the separate calls and against the definition.
#include <atomic>
#include <lockstep/comm/run_threads.hpp>
#include <lockstep/rl/custom_loss.hpp>
#include <lockstep/rl/linear_loss.hpp>

#include "support/linear_case.hpp"
#include "support/plain_product.hpp"

using ls::dtype;
using policy_args = ls::policy_loss_args<test_space>;

namespace {

/// Its gradients are those that a `linear_case` works out.
struct weighted_scores {
  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& logprob, const X& of_logprob, const X& entropy,
                                 const X& of_entropy) const {
    return of_logprob * logprob + of_entropy * entropy;
  }
};

numbers listed(const ls::policy_summary& of) {
  return {of.loss,
          of.clip_fraction,
          of.approx_kl_k3,
          of.ratio_max,
          of.kl_per_token,
          of.entropy,
          static_cast<double>(of.tokens)};
}

/// A random policy loss, with its own outputs for each way of computing it.
struct random_policy {
  struct results {
    const token_operand& logprobs;
    const token_operand& entropy;
    const token_operand& of_logprobs;
    const token_operand& of_entropy;
    ls::policy_stats stats;
  };

  random_policy(test_executor& exec, batch& tokens, const linear_case& layer, int seed)
      : one{tokens.output(), tokens.output(), tokens.output(), tokens.output(),
            ls::policy_stats(exec)},
        three{tokens.output(), tokens.output(), tokens.output(), tokens.output(),
              ls::policy_stats(exec)},
        mask(tokens.mask_operand()),
        old(tokens.input(reference::each(tokens.mask.size(),
                                         [&](std::size_t i) {
                                           return static_cast<float>(layer.logprobs[i] +
                                                                     0.4 * layer.of_entropy[i]);
                                         }))),
        advantages(tokens.input(layer.of_logprobs)),
        count(ls::count_tokens(exec, ls::local, {mask})),
        seed_(seed) {}

  [[nodiscard]] policy_args args(results& to, bool has_grad) const {
    dice random(seed_);
    policy_args made{to.logprobs, old, advantages, mask, count};
    made.stats = to.stats;
    if (random.one_in(4)) made.old_logprobs = to.logprobs;
    made.aggregation = static_cast<ls::aggregation>(seed_ % 3);
    made.grad_scale = random.pick({1.0, 1000.0});
    if (seed_ % 4 == 3)
      made.ratio = random.pick({ls::ratio_level::sequence, ls::ratio_level::sequence_token});
    if (random.one_in(3))
      made.objective = random.pick({ls::policy_objective::cispo, ls::policy_objective::sapo});
    if (random.one_in(2)) {
      made.ref_logprobs = old;
      made.kl_weight = 0.1;
    }
    if (has_entropy()) {
      made.entropy = to.entropy;
      made.entropy_weight = 0.05;
      if (has_grad) made.grad_entropy = to.of_entropy;
    }
    if (has_grad) made.grad = to.of_logprobs;
    return made;
  }

  [[nodiscard]] bool has_entropy() const { return seed_ % 5 < 2; }
  [[nodiscard]] ls::any_rows of_entropy() const {
    return has_entropy() ? ls::any_rows(three.of_entropy) : ls::any_rows{{}, {}, false};
  }

  void check_same(test_executor& exec, double tolerance, bool has_grad) const {
    CHECK_CLOSE(one.logprobs.read(), three.logprobs.read(), tolerance);
    CHECK_CLOSE(one.entropy.read(), three.entropy.read(), tolerance);
    if (has_grad) CHECK_CLOSE(one.of_logprobs.read(), three.of_logprobs.read(), tolerance);
    CHECK_CLOSE(listed(ls::reduce_stats(exec, ls::local, one.stats)),
                listed(ls::reduce_stats(exec, ls::local, three.stats)), tolerance);
  }

  results one;
  results three;
  const token_operand& mask;
  const token_operand& old;
  const token_operand& advantages;
  ls::token_count count;

 private:
  int seed_;
};

/// For one seed in six, sets of each token and two others.
ls::any_rows kept_sets(batch& tokens, const linear_case& layer, int seed) {
  if (seed % 6 != 4) return {{}, {}, false};
  const numbers sets = reference::each(3 * layer.ids.size(), [&](std::size_t i) {
    return std::fmod(layer.ids[i / 3] + static_cast<double>(i % 3),
                     static_cast<double>(layer.vocab));
  });
  return tokens.input(sets, dtype::i32, 3);
}

numbers rounded(const numbers& values, dtype type) {
  return stored(type, {std::ssize(values)}, values).read();
}

}  // namespace

TEST_CASE("a policy loss from logits has the bits of the three calls") {
  for (int seed = 0; seed < (on_host ? 120 : 8); ++seed) {
    CAPTURE(seed);
    test_executor exec = executor_with_threads(1 + seed % 2);
    dice random(seed);
    batch tokens(random, 3, on_host ? 20 : 4);
    const linear_case layer(random, tokens.mask, random.between(1, seed % 7 == 1 ? 3000 : 50), 2);
    const dtype type = random.real_type();
    const auto& logits = tokens.input(rounded(layer.logits, type), type, layer.vocab);
    const auto& ids = tokens.input(layer.ids, random.id_type());
    const ls::any_rows kept = kept_sets(tokens, layer, seed);
    random_policy loss(exec, tokens, layer, seed);

    // Saving the log-sum-exp can change the last place of a 16-bit gradient.
    const bool saves = seed % 4 == 3 || kept.present;
    ls::any_rows logsumexp = tokens.output(dtype::f64);
    const auto& expected = tokens.output(type, layer.vocab);
    ls::token_logprobs(exec, logits,
                       {.tokens = ids,
                        .mask = loss.mask,
                        .logprobs = loss.three.logprobs,
                        .entropy = loss.three.entropy,
                        .logsumexp = logsumexp,
                        .temperature = 0.8,
                        .kept = kept});
    ls::policy_loss(exec, loss.args(loss.three, true));
    logsumexp.present = saves;
    ls::token_logprobs_grad(exec, logits,
                            {.tokens = ids,
                             .mask = loss.mask,
                             .grad_logprobs = loss.three.of_logprobs,
                             .grad_entropy = loss.of_entropy(),
                             .saved_logsumexp = logsumexp,
                             .saved_entropy = loss.three.entropy,
                             .grad = expected,
                             .temperature = 0.8,
                             .kept = kept});

    const auto& grad = random.one_in(2) ? logits : tokens.output(type, layer.vocab);
    const bool has_grad = random.one_in(2);
    ls::logits_loss(exec, logits,
                    {.tokens = ids,
                     .logprobs = loss.one.logprobs,
                     .entropy = loss.one.entropy,
                     .grad = grad,
                     .temperature = 0.8,
                     .kept = kept},
                    loss.args(loss.one, has_grad));
    loss.check_same(exec, 0, has_grad);
    CHECK_CLOSE(grad.read(), expected.read(), 0);
  }
}

TEST_CASE(
    "a policy loss from hidden states has the bits of the three calls, if one tile holds all") {
  for (int seed = 0; seed < (on_host ? 60 : 6); ++seed) {
    CAPTURE(seed);
    test_executor exec = default_executor();
    dice random(seed);
    batch tokens(random, 3, 5);
    const dtype type = random.real_type();
    const linear_case layer(random, tokens.mask, random.between(1, 40), 3, type);
    const stored weight(type, {layer.vocab, 3}, layer.weight, &random);
    const auto& hidden = tokens.input(layer.hidden, type, 3);
    const auto& ids = tokens.input(layer.ids, dtype::i64);
    const ls::any_rows kept = kept_sets(tokens, layer, seed);
    random_policy loss(exec, tokens, layer, seed);

    const auto& logsumexp = tokens.output(dtype::f64);
    const auto& expected_hidden = tokens.output(type, 3);
    const stored expected_weight(dtype::f32, {layer.vocab, 3});
    ls::linear_logprobs(exec, hidden,
                        {.weight = weight.any(),
                         .product = plain_product,
                         .tokens = ids,
                         .mask = loss.mask,
                         .logprobs = loss.three.logprobs,
                         .entropy = loss.three.entropy,
                         .logsumexp = logsumexp,
                         .temperature = 0.8,
                         .workspace_bytes = 1 << 16,
                         .kept = kept});
    ls::policy_loss(exec, loss.args(loss.three, true));
    ls::linear_logprobs_grad(exec, hidden,
                             {.weight = weight.any(),
                              .product = plain_product,
                              .tokens = ids,
                              .mask = loss.mask,
                              .grad_logprobs = loss.three.of_logprobs,
                              .grad_entropy = loss.of_entropy(),
                              .saved_logsumexp = logsumexp,
                              .saved_entropy = loss.three.entropy,
                              .grad_hidden = expected_hidden,
                              .grad_weight = expected_weight.any(),
                              .temperature = 0.8,
                              .workspace_bytes = 1 << 16,
                              .kept = kept});

    const stored grad_weight(dtype::f32, {layer.vocab, 3});
    ls::linear_loss(exec, hidden,
                    {.weight = weight.any(),
                     .product = plain_product,
                     .tokens = ids,
                     .logprobs = loss.one.logprobs,
                     .entropy = loss.one.entropy,
                     .grad_hidden = hidden,
                     .grad_weight = grad_weight.any(),
                     .temperature = 0.8,
                     .workspace_bytes = 1 << 16,
                     .kept = kept},
                    loss.args(loss.one, seed % 2 == 0));
    loss.check_same(exec, 0, seed % 2 == 0);
    CHECK_CLOSE(hidden.read(), expected_hidden.read(), 0);
    CHECK_CLOSE(grad_weight.read(), expected_weight.read(), 0);
  }
}

TEST_CASE("GRPO with its KL and an entropy bonus has the gradient of its definition") {
  test_executor exec = default_executor();
  dice random(0);
  batch tokens(random, 2, 3, {1, 1, 1, 0, 1, 0});
  const numbers values = random.values(6 * 4, -1, 1);
  const numbers old = {-0.5, -1.4, -2.5, 0, -1.2, 0};
  const numbers advantages = {1, -0.5};
  const auto definition = [&](const numbers& at) {
    return reference::sum(reference::each(6, [&](std::size_t i) {
      const reference::softmax row(reference::row_of(at, static_cast<int64_t>(i), 4), 0.7);
      const double x = row.logprobs[i % 4] - old[i];
      const double a = advantages[i / 3];
      const double term = -std::min(a * std::exp(x), a * std::clamp(std::exp(x), 0.8, 1.2)) +
                          0.1 * (std::exp(-x) + x - 1) - 0.05 * row.entropy;
      return tokens.mask[i] * term / (i < 3 ? 3 : 1) / 2;
    }));
  };
  const auto& logits = tokens.input(values, dtype::f32, 4);
  const auto& logprobs = tokens.output();
  const auto& entropy = tokens.output();
  ls::policy_stats stats(exec);
  ls::logits_loss(exec, logits,
                  {.tokens = tokens.input({0, 1, 2, 3, 0, 1}, dtype::i32),
                   .logprobs = logprobs,
                   .entropy = entropy,
                   .grad = logits,
                   .temperature = 0.7},
                  {.logprobs = logprobs,
                   .old_logprobs = tokens.input(old),
                   .advantages = tokens.row_input(advantages),
                   .mask = tokens.mask_operand(),
                   .normalizer = 2,
                   .stats = stats,
                   .aggregation = ls::aggregation::seq_mean_token_mean,
                   .ref_logprobs = tokens.input(old),
                   .kl_weight = 0.1,
                   .entropy = entropy,
                   .entropy_weight = 0.05});
  const ls::policy_summary summary = ls::reduce_stats(exec, ls::local, stats);
  CHECK(summary.clip_fraction > 0);
  CHECK_CLOSE(summary.loss, definition(values));
  CHECK_CLOSE(logits.read(), reference::gradient(definition, values));
}

TEST_CASE("a user's loss from logits has a gradient through the entropy too") {
  for (int seed = 0; seed < (on_host ? 20 : 2); ++seed) {
    CAPTURE(seed);
    test_executor exec = default_executor();
    dice random(seed);
    batch tokens(random, 3, 6);
    const linear_case layer(random, tokens.mask, random.between(1, 60), 3);
    const auto& logits = tokens.input(rounded(layer.logits, dtype::f32), dtype::f32, layer.vocab);
    const auto& logprobs = tokens.output();
    const auto& entropy = tokens.output();
    ls::loss_stats one(exec);
    ls::loss_stats alone(exec);
    ls::custom_loss_args<test_space> loss{
        logprobs,
        {tokens.input(layer.of_logprobs), entropy, tokens.input(layer.of_entropy)},
        tokens.mask_operand(),
        1,
        {},
        one};
    ls::logits_loss(exec, logits,
                    {tokens.input(layer.ids, dtype::i32), logprobs, entropy, logits, 0.8},
                    weighted_scores{}, loss);
    CHECK_CLOSE(logprobs.read(), layer.logprobs);
    CHECK_CLOSE(logits.read(), layer.grad_logits);
    loss.stats = alone;
    ls::custom_loss(exec, weighted_scores{}, loss);
    CHECK(ls::reduce_stats(exec, ls::local, one).loss ==
          ls::reduce_stats(exec, ls::local, alone).loss);
  }
}

TEST_CASE("a loss from hidden states takes three products, in blocks that fit its workspace") {
  for (int seed = 0; seed < (on_host ? 36 : 3); ++seed) {
    CAPTURE(seed);
    test_executor exec = default_executor();
    dice random(seed);
    batch tokens(random, 3, 60,
                 reference::each(180, [&](std::size_t) { return random.one_in(9) ? 0 : 1; }));
    const dtype type = random.real_type();
    const bool has_bias = seed % 2 == 1;
    linear_case layer(random, tokens.mask, random.between(3, on_host ? 128 : 5), 2, type,
                      seed % 4 == 1 ? 1.5 : 0, has_bias, random.pick({1.0, 0.7}));
    const stored weight(type, {layer.vocab, 2}, layer.weight);
    const stored bias(type, {layer.vocab}, layer.bias, &random);
    const bool accumulates = random.one_in(2);
    const auto ones = [&](const numbers& like) {
      return numbers(accumulates ? like.size() : 0, 1);
    };
    const stored grad_weight(dtype::f32, {layer.vocab, 2}, ones(layer.weight), &random);
    const stored grad_bias(dtype::f32, {layer.vocab}, ones(layer.bias), &random);
    const auto& hidden = tokens.input(layer.hidden, type, 2);
    const auto& grad_hidden = random.one_in(2) ? hidden : tokens.output(dtype::f32, 2);
    const auto& logprobs = tokens.output();
    const auto& entropy = tokens.output();
    // Room for all tokens, for two blocks of them, or for too few, which takes four products.
    const int64_t block = seed % 3 == 0 ? 1000 : seed % 3 == 1 ? 135 : 50;
    const int64_t bytes =
        2056 + 48 * 180 + block * (8 + (layer.cap == 0 ? 130 : 258) * ls::size_of(type));
    int64_t forward_rows = 0;
    int64_t backward_rows = 0;
    const auto product = [&](const ls::matrix_product& work) {
      // The weight is on the right of the product for the logits, transposed, and of that for the
      // hidden states' gradient.
      const bool is_transposed = work.right.strides()[1] == weight.any().strides()[0];
      if (work.right.data() == weight.any().data())
        (is_transposed ? forward_rows : backward_rows) += work.out.extents()[0];
      plain_product(work);
    };
    const auto live = static_cast<int64_t>(reference::sum(tokens.mask));
    ls::linear_loss_args<test_space> args{
        weight.any(),      product,     tokens.input(layer.ids, dtype::i32),
        logprobs,          entropy,     grad_hidden,
        grad_weight.any(), accumulates, 0.8};
    args.workspace_bytes = bytes;
    args.logit_scale = layer.scale;
    if (layer.cap != 0) args.soft_cap = layer.cap;
    if (seed % 5 == 1) args.most_live_tokens = live + 1;
    if (has_bias) {
      args.bias = bias.any();
      args.grad_bias = grad_bias.any();
    }
    ls::linear_loss(exec, hidden, args, weighted_scores{},
                    {logprobs,
                     {tokens.input(layer.of_logprobs), entropy, tokens.input(layer.of_entropy)},
                     tokens.mask_operand(),
                     1});

    const double tolerance = type == dtype::f32 ? 5e-6 : type == dtype::f16 ? 1e-2 : 8e-2;
    CHECK_CLOSE(logprobs.read(), layer.logprobs, tolerance);
    CHECK_CLOSE(entropy.read(), layer.entropy, tolerance);
    CHECK_CLOSE(grad_hidden.read(), layer.grad_hidden, tolerance);
    for (numbers* sums : {&layer.grad_weight, &layer.grad_bias})
      for (double& sum : *sums) sum += accumulates ? 1 : 0;
    CHECK_CLOSE(grad_weight.read(), layer.grad_weight, tolerance);
    if (has_bias) CHECK_CLOSE(grad_bias.read(), layer.grad_bias, tolerance);
    CHECK((forward_rows > live + 1) == (block < 128));
    // A fifth of the tokens have no gradient.
    if (on_host) CHECK(backward_rows < live * 9 / 10);
    // Beside the block, the kernels need a few numbers for each token.
    CHECK(ls::detail::engine_of(exec).workspace.peak_bytes() <= bytes + 8192 + 128 * 180);
  }
}

namespace {

struct small_step {
  int rows = 1;  ///< They share two tokens.
  test_executor exec = default_executor();
  stored logits{dtype::f32, {rows, 2 / rows, 3}, {0, 1, 2, 2, 0, 1}};
  stored weight{dtype::f32, {3, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1}};
  stored grad{dtype::f32, {rows, 2 / rows, 3}};
  stored grad_weight{dtype::f32, {3, 3}};
  stored logprobs{dtype::f32, {rows, 2 / rows}};
  per_token<int> ids = rows_of<int>(rows, {0, 2});
  per_token<> advantages = rows_of(rows, {1, -1});
  policy_args loss{logprobs.any(), logprobs.any(), advantages, ls::no_mask, 2};

  void run(bool is_linear) {
    if (!is_linear)
      return ls::logits_loss(exec, logits.any(), {ids, logprobs.any(), {}, grad.any()}, loss);
    ls::linear_loss_args<test_space> args{weight.any(), plain_product,    ids, logprobs.any(), {},
                                          grad.any(),   grad_weight.any()};
    args.workspace_bytes = 1 << 16;
    ls::linear_loss(exec, logits.any(), args, loss);
  }
};

}  // namespace

TEST_CASE_FIXTURE(small_step, "a loss in one call is refused before anything is written") {
  const policy_args good = loss;
  for (const bool is_linear : {false, true}) {
    loss.logprobs = advantages;
    CHECK_REFUSED(ls::argument_error, run(is_linear), is_linear ? "linear_loss" : "logits_loss",
                  "loss.logprobs is not this call's logprobs");
    loss = good;
    loss.entropy = advantages;
    CHECK_REFUSED(ls::argument_error, run(is_linear), "loss.entropy is not this call's entropy");
    loss = good;
    loss.entropy_weight = 0.01;
    CHECK_REFUSED(ls::argument_error, run(is_linear), "loss.entropy is missing");
    loss = good;
    loss.mask = logprobs.any();
    CHECK_REFUSED(ls::argument_error, run(is_linear), "logprobs", "mask");
    loss = good;
    loss.clip_low = -1;
    CHECK_REFUSED(ls::argument_error, run(is_linear), "clip_low is -1");
    loss = good;
    CHECK((logprobs.is_unwritten() && grad.is_unwritten() && grad_weight.is_unwritten()));
  }
  for (const bool is_linear : {false, true}) {
    loss.normalizer = 0;
    CHECK_REFUSED(ls::argument_error, run(is_linear), "normalizer is 0");
    loss = good;
    ids(0, 1) = 3;
    CHECK_REFUSED(ls::index_error, run(is_linear), "holds 3 at batch row 0, column 1");
    ids(0, 1) = 2;
    if (on_host)
      CHECK((logprobs.is_unwritten() && grad.is_unwritten() && grad_weight.is_unwritten()));
  }
}

TEST_CASE_FIXTURE(small_step, "a loss with no gradient writes zeros, and NaN logits are counted") {
  advantages(0, 0) = advantages(0, 1) = 0;
  run(true);
  CHECK_CLOSE(grad.read(), numbers(6), 0);
  CHECK_CLOSE(grad_weight.read(), numbers(9), 0);
  ls::policy_stats stats(exec);
  loss.stats = stats;
  const stored broken(dtype::f32, {1, 2, 3}, {0, 1, 2, 2, std::nan(""), 1});
  ls::logits_loss(exec, broken.any(), {ids, logprobs.any(), {}, grad.any()}, loss);
  CHECK(ls::reduce_stats(exec, ls::local, stats).first_non_finite.value().column == 1);
  CHECK(std::isnan(grad.read()[3]));
}

TEST_CASE("a row that is cut across ranks gets the gradient and the loss of the whole row") {
  const numbers values = dice(0).values(4 * 3, -1, 1);
  for (const auto mode : {ls::aggregation::token_mean, ls::aggregation::seq_mean_token_mean}) {
    // Returns the gradient of the tokens [begin, end).
    const auto run = [&](ls::communicator& comm, int64_t begin, int64_t end, bool is_linear) {
      small_step step;
      const shape extents = {1, end - begin};
      const stored logits(dtype::f32, {1, end - begin, 3},
                          {values.begin() + 3 * begin, values.begin() + 3 * end});
      const stored ones(dtype::i32, extents, numbers(ls::detail::to_size(end - begin), 1));
      const stored logprobs(dtype::f32, extents);
      const stored advantage(dtype::f32, {1}, {2});
      const ls::context_shard context{comm, ls::context_layout::blocks};
      ls::policy_stats stats(step.exec);
      const policy_args loss{
          .logprobs = logprobs.any(),
          .old_logprobs = logprobs.any(),
          .advantages = advantage.any(),
          .mask = ones.any(),
          .normalizer = ls::count_tokens(step.exec, comm, {.mask = ones.any(), .context = context}),
          .stats = stats,
          .aggregation = mode,
          .context = context};
      if (is_linear) {
        ls::linear_loss(step.exec, logits.any(),
                        {.weight = step.weight.any(),
                         .product = plain_product,
                         .tokens = ones.any(),
                         .logprobs = logprobs.any(),
                         .grad_hidden = logits.any(),
                         .workspace_bytes = 1 << 16},
                        loss);
      } else {
        ls::logits_loss(step.exec, logits.any(), {ones.any(), logprobs.any(), {}, logits.any()},
                        loss);
      }
      EXPECT(ls::reduce_stats(step.exec, comm, stats).loss == -2);
      return logits.read();
    };
    const numbers whole = run(ls::local, 0, 4, false);
    CHECK_NOTHROW(ls::run_threads(2, [&](ls::communicator& comm) {
      const int64_t begin = comm.rank() == 0 ? 0 : 3;
      const int64_t end = comm.rank() == 0 ? 3 : 4;
      const numbers own(whole.begin() + 3 * begin, whole.begin() + 3 * end);
      for (const bool is_linear : {false, true})
        EXPECT(first_difference(run(comm, begin, end, is_linear), own) == no_difference);
    }));
  }
}

TEST_CASE("a row that zigzag cannot halve is refused before anything is written") {
  for (const bool is_linear : {false, true}) {
    std::atomic<int> unwritten = 0;
    const auto rank = [&](ls::communicator& comm) {
      small_step step{2};
      step.loss.context = ls::context_shard{comm, ls::context_layout::zigzag};
      try {
        step.run(is_linear);
      } catch (const ls::error&) {
        if (step.logprobs.is_unwritten() && step.grad.is_unwritten()) ++unwritten;
        throw;
      }
    };
    CHECK_REFUSED(ls::shape_error, ls::run_threads(2, rank), "1 tokens long", "two equal halves");
    CHECK(unwritten == 2);
  }
}
