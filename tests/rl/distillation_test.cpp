// Distillation from a teacher's logits, from its top k, and from its hidden states.
#include <lockstep/rl/full_divergence.hpp>
#include <lockstep/rl/linear_divergence.hpp>
#include <lockstep/rl/top_k_divergence.hpp>
#include <set>

#include "support/arrays.hpp"
#include "support/plain_product.hpp"
#include "support/reference.hpp"

using ls::dtype;
using ls::detail::to_size;
using reference::each;
using reference::row_of;

namespace {

constexpr double betas[] = {0, 1, 0.5, 0.02, 0.9};
constexpr double inf = HUGE_VAL;

double kl(const numbers& a, const numbers& b) {
  return reference::sum(
      each(a.size(), [&](std::size_t j) { return a[j] == 0 ? 0 : a[j] * std::log(a[j] / b[j]); }));
}

/// By its definition, from the student's and the teacher's probabilities.
double divergence(const numbers& q, const numbers& p, double beta) {
  if (beta == 0 || beta == 1) return beta == 0 ? kl(p, q) : kl(q, p);
  const numbers m = each(p.size(), [&](std::size_t j) { return beta * p[j] + (1 - beta) * q[j]; });
  return beta * kl(p, m) + (1 - beta) * kl(q, m);
}

numbers exp_of(const numbers& logs) {
  return each(logs.size(), [&](std::size_t j) { return std::exp(logs[j]); });
}

numbers softmax(const numbers& logits, double temperature = 1) {
  return exp_of(reference::softmax(logits, temperature).logprobs);
}

/// The probabilities of the listed tokens that are neither padding nor repeats, and of the rest.
numbers with_rest(const numbers& logprobs, const numbers& tokens) {
  numbers all = exp_of(logprobs);
  std::set<double> seen;
  for (std::size_t j = 0; j < tokens.size(); ++j) {
    if (tokens[j] < 0 || !seen.insert(tokens[j]).second) all[j] = 0;
  }
  all.push_back(1 - reference::sum(all));
  return all;
}

/// One token's divergence, followed by its gradient.
numbers one_token(bool is_top_k, const numbers& student, const numbers& teacher, double beta,
                  double upstream = 1) {
  test_executor exec = default_executor();
  const shape extents = {1, 1, std::ssize(student)};
  const stored own(dtype::f32, extents, student);
  const stored theirs(dtype::f32, extents, teacher);
  const stored value(dtype::f32, {1, 1}, {upstream});
  is_top_k ? ls::top_k_divergence(
                 exec, {own.any(), theirs.any(), {}, {}, value.any(), value.any(), own.any(), beta})
           : ls::full_divergence(exec, own.any(),
                                 {theirs.any(), {}, value.any(), value.any(), own.any(), beta});
  numbers all = own.read();
  all.insert(all.begin(), value.read()[0]);
  return all;
}

ls::any_rows only_if(bool wanted, const ls::any_rows& rows) {
  return {rows.values, rows.cu_seqlens, wanted};
}

numbers logs_of(const numbers& values) {
  return each(values.size(), [&](std::size_t j) { return std::log(values[j]); });
}

}  // namespace

TEST_CASE("each divergence of two models' logits, for any dtypes and layout") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 30 : 10); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 2, 3);
    const double beta = betas[seed % 5];
    const int64_t vocab = seed / 5 == 1 ? random.between(4200, 5000) : random.between(2, 70);
    const dtype type = random.real_type();
    const dtype teacher_type = random.real_type();
    numbers logits = random.values(tokens.size() * vocab, -6, 6, type);
    numbers teacher = random.values(tokens.size() * vocab, 94, 106, teacher_type);
    for (std::size_t at = 1; at < logits.size(); at += to_size(vocab)) {
      const bool both = random.one_in(3);
      if (both || (beta != 0 && random.one_in(2))) logits[at] = -inf;
      if (both || (beta != 1 && random.one_in(2))) teacher[at] = -inf;
    }
    const numbers incoming = random.values(tokens.size(), -1, 1);
    const auto& out = tokens.output();
    const auto& given = tokens.input(teacher, teacher_type, vocab);
    const auto& grad = teacher_type == dtype::f32 ? given : tokens.output(dtype::f32, vocab);
    ls::full_divergence(
        exec, tokens.input(logits, type, vocab),
        {given, tokens.mask_operand(), out, tokens.input(incoming), grad, beta, 0.8});
    const numbers values = out.read();
    const numbers slopes = grad.read();
    for (int64_t token = 0; token < tokens.size(); ++token) {
      const numbers own = row_of(logits, token, vocab);
      const numbers p = softmax(row_of(teacher, token, vocab), 0.8);
      const double live = tokens.mask[to_size(token)];
      CHECK_CLOSE(values[to_size(token)], live * divergence(softmax(own, 0.8), p, beta));
      // Of a long row, only the last few logits are varied.
      const int64_t fixed = vocab > 70 ? vocab - 3 : 0;
      const auto loss = [&](const numbers& last) {
        numbers all = own;
        std::ranges::copy(last, all.begin() + fixed);
        return live * incoming[to_size(token)] * divergence(softmax(all, 0.8), p, beta);
      };
      const numbers found = row_of(slopes, token, vocab);
      CHECK_CLOSE({found.begin() + fixed, found.end()},
                  reference::gradient(loss, {own.begin() + fixed, own.end()}));
    }
  }
}

TEST_CASE("equal models give exactly 0, and broken rows give NaN") {
  const double nan = std::nan("");
  numbers logits = dice(1).values(1500, -30, 30);
  logits[7] = -inf;
  const numbers lists[] = {{-0.7, -1.9, -inf}, logs_of({0.75, 0.25}), {0}, {}};
  for (const double beta : betas) {
    CAPTURE(beta);
    CHECK(one_token(false, logits, logits, beta) == numbers(1501, 0));
    for (const numbers& list : lists)
      CHECK(one_token(true, list, list, beta) == numbers(list.size() + 1, 0));
    const numbers good = {-1, -2};
    for (const bool is_top_k : {false, true}) {
      const numbers worst = is_top_k ? numbers{-0.5, -0.5} : numbers{-inf, -inf};
      for (const numbers& bad : {numbers{-1, nan}, numbers{inf, -1}, worst}) {
        CHECK_CLOSE(one_token(is_top_k, bad, good, beta), numbers(3, nan));
        CHECK_CLOSE(one_token(is_top_k, good, bad, beta), numbers(3, nan));
        CHECK_CLOSE(one_token(is_top_k, bad, good, beta, 0), {nan, 0, 0});
      }
    }
  }
}

TEST_CASE("models that ban each other's tokens have an infinite KL, and a finite JSD") {
  for (const bool is_top_k : {false, true}) {
    CHECK(one_token(is_top_k, {0, -inf}, {-inf, 0}, 0)[0] == inf);
    CHECK(one_token(is_top_k, {0, -inf}, {-inf, 0}, 1)[0] == inf);
    CHECK_CLOSE(one_token(is_top_k, {0, -inf}, {-inf, 0}, 0.5)[0], std::log(2));
  }
  CHECK(one_token(false, {0, -inf}, {-inf, 0}, 0) == numbers{inf, 1, -1});
  CHECK(one_token(false, {0, -inf}, {-inf, 0}, 0.5)[2] == 0);
  CHECK_CLOSE(one_token(false, {0, -1000}, {-1000, 0}, 0), {1000, 1, -1});
}

TEST_CASE("the rest of the vocabulary is one outcome, however small") {
  // Without it the sum is -0.137.
  CHECK_CLOSE(one_token(true, logs_of({0.6, 0.35}), logs_of({0.5, 0.3}), 0),
              {0.139852890, -0.5 + 0.6 * 4, -0.3 + 0.35 * 4}, 1e-5);
  // Rounding has left one list with a mass of 1.004.
  const numbers over = logs_of({0.754, 0.25});
  const numbers under = logs_of({0.5, 0.4});
  const numbers floored = {0.754, 0.25, 1e-7};
  for (const double beta : betas) {
    CHECK_CLOSE(one_token(true, over, under, beta)[0], divergence(floored, {0.5, 0.4, 0.1}, beta));
    CHECK_CLOSE(one_token(true, under, over, beta)[0], divergence({0.5, 0.4, 0.1}, floored, beta));
  }
  CHECK_CLOSE(row_of(one_token(true, over, under, 0), 1, 1), {0.754 - 0.5});
  CHECK(one_token(true, over, logs_of({0.75, 0.25}), 0)[0] == 0);
}

TEST_CASE("each divergence over a teacher's top k, for any dtypes, layout, padding and repeats") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 40 : 5); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 3, on_host ? 20 : 4);
    const double beta = betas[seed % 5];
    const int64_t k = random.pick({1, 5, 16, 37});
    const dtype type = random.real_type();
    const dtype teacher_type = random.real_type();
    const double high = std::log(0.9 / static_cast<double>(k));
    const numbers own = random.values(tokens.size() * k, high - 3, high, type);
    const numbers theirs = random.values(tokens.size() * k, high - 3, high, teacher_type);
    const bool has_ids = seed % 4 != 3;
    const numbers ids = random.values(tokens.size() * k, -2, 40, dtype::i32);
    const numbers incoming = random.values(tokens.size(), -1, 1);
    const auto& out = tokens.output();
    const auto& given = tokens.input(own, type, k);
    const auto& grad = type == dtype::f32 ? given : tokens.output(dtype::f32, k);
    ls::top_k_divergence(exec, {given, tokens.input(theirs, teacher_type, k),
                                only_if(has_ids, tokens.input(ids, random.index_type(), k)),
                                tokens.mask_operand(), out, tokens.input(incoming), grad, beta});
    const numbers values = out.read();
    const numbers slopes = grad.read();
    for (int64_t token = 0; token < tokens.size(); ++token) {
      const auto value = [&](const numbers& at) {
        const numbers listed = has_ids ? row_of(ids, token, k) : numbers{};
        return tokens.mask[to_size(token)] *
               divergence(with_rest(at, listed), with_rest(row_of(theirs, token, k), listed), beta);
      };
      CHECK_CLOSE(values[to_size(token)], value(row_of(own, token, k)));
      CHECK_CLOSE(row_of(slopes, token, k),
                  reference::gradient(
                      [&](const numbers& at) { return incoming[to_size(token)] * value(at); },
                      row_of(own, token, k)));
    }
  }
}

TEST_CASE("a list's bits do not depend on its place in the batch") {
  test_executor exec = default_executor();
  const auto repeated = [](int seed) {
    const numbers list = dice(seed).values(21, -9, -2);
    return stored(dtype::f32, {1, 19, 21},
                  each(19 * list.size(), [&](std::size_t i) { return list[i % 21]; }));
  };
  const stored own = repeated(1);
  const stored theirs = repeated(2);
  per_token<> out(1, 19);
  ls::top_k_divergence(exec, {own.any(), theirs.any(), {}, {}, out});
  CHECK((out(0, 0) > 0 && values_of(out) == numbers(19, out(0, 0))));
}

namespace {

/// A model's output layer. Its numbers are so short that the logits are exact in any dtype.
struct head {
  head(dice& random, const batch& tokens, int64_t vocab)
      : type(random.real_type()),
        features(random.between(1, 5)),
        hidden(halves(random, tokens.size() * features)),
        weight(halves(random, vocab * features)),
        bias(random.one_in(2) ? halves(random, vocab) : numbers{}),
        scale(random.pick({1.0, 0.6})),
        cap(type == dtype::f32 && random.one_in(2) ? std::optional(2.5) : std::nullopt),
        stored_weight(type, {vocab, features}, weight, &random),
        stored_bias(type, {vocab}, bias, &random) {}

  static numbers halves(dice& random, int64_t count) {
    return each(to_size(count),
                [&](std::size_t) { return static_cast<double>(random.between(-3, 3)) / 2; });
  }

  [[nodiscard]] ls::any_rows bias_operand() const { return {stored_bias.any(), {}, !bias.empty()}; }

  [[nodiscard]] numbers probabilities(int64_t token) const {
    const auto logit = [&](std::size_t j) {
      double z = bias.empty() ? 0 : bias[j];
      for (std::size_t i = 0; i < to_size(features); ++i)
        z += hidden[to_size(token * features) + i] * weight[j * to_size(features) + i];
      return cap ? *cap * std::tanh(scale * z / *cap) : scale * z;
    };
    return softmax(each(weight.size() / to_size(features), logit), 1.5);
  }

  dtype type;
  int64_t features;
  numbers hidden;
  numbers weight;
  numbers bias;
  double scale;
  std::optional<double> cap;
  stored stored_weight;
  stored stored_bias;
};

}  // namespace

TEST_CASE("each divergence from hidden states, for any heads, layout and workspace") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 60 : 10); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens = seed == 7 ? batch(random, 1, 75, numbers(75, 1)) : batch(random, 3, 4);
    const double beta = betas[seed % 5];
    const int64_t vocab = random.between(1, 9);
    head student(random, tokens, vocab);
    const head teacher(random, tokens, vocab);
    const numbers incoming = random.values(tokens.size(), -2, 2, dtype::i32);
    const bool accumulates = random.one_in(2);
    const bool has_value = !random.one_in(3);
    const auto& out = tokens.output();
    const auto& hidden = tokens.input(student.hidden, student.type, student.features);
    const auto& grad_hidden =
        random.one_in(2) ? hidden : tokens.output(dtype::f32, student.features);
    const stored grad_weight(dtype::f32, {vocab, student.features},
                             numbers(student.weight.size(), 3), &random);
    const stored grad_bias(student.type, {vocab}, numbers(to_size(vocab), 3), &random);
    ls::linear_divergence(
        exec, hidden,
        {.weight = student.stored_weight.any(),
         .teacher_hidden = tokens.input(teacher.hidden, teacher.type, teacher.features),
         .teacher_weight = teacher.stored_weight.any(),
         .product = plain_product,
         .mask = tokens.mask_operand(),
         .divergence = only_if(has_value, out),
         .grad_divergence = tokens.input(incoming),
         .grad_hidden = grad_hidden,
         .grad_weight = grad_weight.any(),
         .grad_bias = ls::any_rows{grad_bias.any(), {}, !student.bias.empty()},
         .accumulate = accumulates,
         .beta = beta,
         .temperature = 1.5,
         .bias = student.bias_operand(),
         .logit_scale = student.scale,
         .soft_cap = student.cap,
         .teacher_bias = teacher.bias_operand(),
         .teacher_logit_scale = teacher.scale,
         .teacher_soft_cap = teacher.cap,
         .workspace_bytes = seed == 7 ? 32000 : random.pick({4000, 5000, 1 << 16}),
         .most_live_tokens = random.one_in(2) ? std::optional(tokens.size()) : std::nullopt});
    const auto values = [&] {
      return each(tokens.mask.size(), [&](std::size_t i) {
        const auto token = static_cast<int64_t>(i);
        return tokens.mask[i] *
               divergence(student.probabilities(token), teacher.probabilities(token), beta);
      });
    };
    if (has_value) CHECK_CLOSE(out.read(), values());
    const auto check_gradient = [&](const numbers& found, numbers& operand, double before) {
      const numbers kept = operand;
      const auto loss = [&](const numbers& at) {
        operand = at;
        const numbers all = values();
        return reference::sum(
            each(all.size(), [&](std::size_t i) { return incoming[i] * all[i]; }));
      };
      const numbers slopes = reference::gradient(loss, kept);
      operand = kept;
      CHECK_CLOSE(found, each(slopes.size(), [&](std::size_t i) { return before + slopes[i]; }),
                  student.type == dtype::f32   ? 1e-5
                  : student.type == dtype::f16 ? 2e-3
                                               : 2e-2);
    };
    check_gradient(grad_hidden.read(), student.hidden, 0);
    check_gradient(grad_weight.read(), student.weight, accumulates ? 3 : 0);
    if (!student.bias.empty()) check_gradient(grad_bias.read(), student.bias, accumulates ? 3 : 0);
    CHECK((grad_weight.guards_are_intact() && grad_bias.guards_are_intact()));
  }
}

TEST_CASE("a token of weight 0 adds nothing to the gradients, even if its hidden state is NaN") {
  test_executor exec = default_executor();
  const stored teacher_hidden(dtype::f32, {1, 2, 1}, {1, 2});
  const stored weight(dtype::f32, {3, 1}, {1, -1, 2});
  const stored incoming(dtype::f32, {1, 2}, {0, 1});
  for (const std::optional<ls::real> cap : {std::optional<ls::real>(), {2.5}}) {
    const auto gradients = [&](double first) {
      const stored hidden(dtype::f32, {1, 2, 1}, {first, 0.5});
      const stored out(dtype::f32, {1, 2});
      const stored grad_weight(dtype::f32, {3, 1});
      ls::linear_divergence(exec, hidden.any(),
                            {.weight = weight.any(),
                             .teacher_hidden = teacher_hidden.any(),
                             .teacher_weight = weight.any(),
                             .product = plain_product,
                             .divergence = out.any(),
                             .grad_divergence = incoming.any(),
                             .grad_hidden = hidden.any(),
                             .grad_weight = grad_weight.any(),
                             .soft_cap = cap,
                             .workspace_bytes = 1 << 16});
      return std::pair(hidden.read(), grad_weight.read());
    };
    CHECK((gradients(std::nan("")) == gradients(3)));
  }
}

TEST_CASE("distillation multiplies live tokens once, and refuses what does not fit") {
  test_executor exec = default_executor();
  const stored hidden(dtype::f32, {1, 3, 2}, numbers(6, 1));
  const stored teacher_hidden(dtype::f32, {1, 3, 4}, numbers(12, 1));
  const stored weight(dtype::f32, {5, 2}, numbers(10, 1));
  const stored teacher_weight(dtype::f32, {5, 4}, numbers(20, 1));
  const stored grad_weight(dtype::f32, {5, 2});
  const stored out(dtype::f32, {1, 3});
  const auto mask = rows_of<bool>(1, {1, 0, 1});
  int64_t multiplications = 0;
  const auto counted = [&](const ls::matrix_product& product) {
    multiplications += product.out.size() * product.left.extents()[1];
    plain_product(product);
  };
  const ls::linear_divergence_args<test_space> good{.weight = weight.any(),
                                                    .teacher_hidden = teacher_hidden.any(),
                                                    .teacher_weight = teacher_weight.any(),
                                                    .product = counted,
                                                    .mask = mask,
                                                    .divergence = out.any(),
                                                    .grad_weight = grad_weight.any(),
                                                    .workspace_bytes = 1 << 16};
  auto args = good;
  const auto run = [&] { ls::linear_divergence(exec, hidden.any(), std::exchange(args, good)); };
  args.workspace_bytes = 100;
  CHECK_REFUSED(ls::argument_error, run(), "workspace_bytes is 100; these operands need at least");
  args.beta = 1.5;
  CHECK_REFUSED(ls::argument_error, run(), "beta is 1.5; give a number from 0 to 1");
  args.teacher_logit_scale = 0;
  CHECK_REFUSED(ls::argument_error, run(), "teacher_logit_scale is 0");
  args.teacher_weight = weight.any();
  CHECK_REFUSED(ls::shape_error, run(), "teacher_hidden is (1, 3, 4) but teacher_weight is (5, 2)");
  const stored longer(dtype::f32, {6, 4});
  args.teacher_weight = longer.any();
  CHECK_REFUSED(ls::shape_error, run(), "teacher_weight is (6, 4) but weight is (5, 2)");
  args.teacher_hidden = hidden.any();
  args.teacher_weight = grad_weight.any();
  CHECK_REFUSED(ls::argument_error, run(), "grad_weight", "teacher_weight");
  CHECK_REFUSED(ls::shape_error,
                ls::full_divergence(exec, hidden.any(), {teacher_hidden.any(), {}, out.any()}),
                "teacher_logits is vocab=4 but logits is vocab=2");
  CHECK_REFUSED(ls::shape_error,
                ls::top_k_divergence(exec, {hidden.any(), teacher_hidden.any(), {}, {}, out.any()}),
                "teacher_logprobs is (1, 3, 4)", "the same k");
  CHECK((out.is_unwritten() && grad_weight.is_unwritten()));
  run();
  CHECK(multiplications == 2 * 5 * (2 + 4 + 2));
  args.most_live_tokens = 1;
  CHECK_REFUSED(ls::argument_error, run(), "most_live_tokens is 1; 2 tokens are live");
}
