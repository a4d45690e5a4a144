// The math along the vocabulary that is not log-probs: the full KL and the soft cap.
#include <lockstep/rl/full_kl.hpp>
#include <lockstep/rl/soft_cap.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"

using ls::dtype;
using ls::detail::to_size;

namespace {

double divergence(const numbers& logits, const numbers& ref, double temperature) {
  const numbers p = reference::softmax(logits, temperature).logprobs;
  const numbers q = reference::softmax(ref, temperature).logprobs;
  return reference::sum(reference::each(p.size(), [&](std::size_t j) {
    return std::isinf(p[j]) ? 0 : std::exp(p[j]) * (p[j] - q[j]);
  }));
}

}  // namespace

TEST_CASE("the full KL and its gradient, for any dtypes and layout, with banned tokens") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 30 : 6); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 2, 3);
    const int64_t vocab = random.between(2, seed % 5 == 0 ? 1100 : 70);
    const dtype type = random.real_type();
    const dtype ref_type = random.real_type();
    numbers logits = random.values(tokens.size() * vocab, -4, 4, type);
    numbers ref = random.values(tokens.size() * vocab, 96, 104, ref_type);
    for (std::size_t at = 1; at < logits.size(); at += to_size(vocab)) {
      if (random.one_in(2)) logits[at] = -HUGE_VAL;
      if (std::isinf(logits[at]) && random.one_in(2)) ref[at] = -HUGE_VAL;
    }
    const numbers incoming = random.values(tokens.size(), -1, 1);
    const auto& kl = tokens.output();
    const auto& given = tokens.input(logits, type, vocab);
    const auto& grad = type == dtype::f32 ? given : tokens.output(dtype::f32, vocab);
    ls::full_kl(exec, given,
                {tokens.input(ref, ref_type, vocab), tokens.mask_operand(), kl,
                 tokens.input(incoming), grad, 0.8});
    const numbers values = kl.read();
    const numbers slopes = grad.read();
    for (int64_t token = 0; token < tokens.size(); ++token) {
      const auto of = [&](const numbers& all) { return reference::row_of(all, token, vocab); };
      const double live = tokens.mask[to_size(token)];
      CHECK_CLOSE(values[to_size(token)], live * divergence(of(logits), of(ref), 0.8));
      if (vocab > 70) continue;
      CHECK_CLOSE(of(slopes), reference::gradient(
                                  [&](const numbers& at) {
                                    return live * incoming[to_size(token)] *
                                           divergence(at, of(ref), 0.8);
                                  },
                                  of(logits)));
    }
  }
}

TEST_CASE("the full KL of long rows, whose bits depend on neither address nor batch") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < 9; ++seed) {
    CAPTURE(seed);
    dice random(seed);
    const dtype types[] = {dtype::f32, dtype::bf16, dtype::f16};
    const dtype type = types[seed % 3];
    const dtype ref_type = types[seed / 3];
    const int64_t vocab = random.between(5000, 9000);
    numbers logits = random.values(vocab, -4, 4, type);
    numbers ref = random.values(vocab, 96, 104, ref_type);
    if (seed % 2 == 0) std::ranges::sort(logits);
    // Whole tiles are banned by both, and others are too unlikely for the reference's ban to count.
    const double ban = random.pick({-HUGE_VAL, -61440.0});
    for (std::size_t at = 0; at < 2100; ++at) logits[at] = ref[at] = ban;
    for (std::size_t at = 2100; at < 4200 && seed % 4 == 0; ++at) {
      logits[at] = at % 2 == 0 ? -40 : -80;
      if (at % 2 == 1) ref[at] = -HUGE_VAL;
    }
    const auto results = [&](int64_t tokens, dtype grad_type, dice* scramble) {
      const auto repeated = [&](const numbers& row) {
        return reference::each(to_size(tokens * vocab),
                               [&](std::size_t i) { return row[i % row.size()]; });
      };
      const stored own(type, {1, tokens, vocab}, repeated(logits), scramble);
      const stored theirs(ref_type, {1, tokens, vocab}, repeated(ref), scramble);
      const stored grad(grad_type, {1, tokens, vocab}, {}, scramble);
      const stored kl(dtype::f32, {1, tokens});
      ls::full_kl(exec, own.any(),
                  {.ref_logits = theirs.any(), .kl = kl.any(), .grad = grad.any()});
      CHECK(grad.guards_are_intact());
      return std::pair(kl.read().back(), reference::row_of(grad.read(), tokens - 1, vocab));
    };
    const auto alone = results(1, dtype::f32, nullptr);
    CHECK(results(2, dtype::f32, &random) == alone);
    const auto rounded = results(2, type, &random);
    CHECK(rounded.first == alone.first);
    CHECK_CLOSE(rounded.second, alone.second, 2e-4);
    for (double& logit : logits) logit = logit < -70 ? -HUGE_VAL : logit;
    const double expected = divergence(logits, ref, 1);
    const numbers p = reference::softmax(logits, 1).logprobs;
    const numbers q = reference::softmax(ref, 1).logprobs;
    CHECK_CLOSE(alone.first, expected);
    CHECK_CLOSE(
        alone.second,
        reference::each(p.size(),
                        [&](std::size_t j) {
                          return std::isinf(p[j]) ? 0 : std::exp(p[j]) * (p[j] - q[j] - expected);
                        }),
        1e-8);
  }
}

TEST_CASE("the full KL of more tokens than a device's workspace takes at once, over their mask") {
  test_executor exec = default_executor();
  constexpr int64_t vocab = 65536;
  constexpr int64_t tokens = 8194;
  const numbers values = dice(0).values(vocab + tokens, -4, 4);
  const stored memory(dtype::f32, {vocab + tokens}, values);
  const auto rows = [&](int64_t step) {
    return ls::any_view({memory.any().data(), dtype::f32, shape{1, tokens, vocab},
                         shape{0, step, 1}, test_space::value});
  };
  numbers expected(tokens);
  expected[1] = expected.back() = 1;
  const stored kl(dtype::f32, {1, tokens}, expected);
  ls::full_kl(exec, rows(1), {.ref_logits = rows(0), .mask = kl.any(), .kl = kl.any()});
  for (const int64_t at : {int64_t{1}, tokens - 1}) {
    expected[to_size(at)] = divergence({values.begin() + at, values.begin() + at + vocab},
                                       reference::row_of(values, 0, vocab), 1);
  }
  CHECK_CLOSE(kl.read(), expected);
}

TEST_CASE("the full KL at its edges") {
  test_executor exec = default_executor();
  const double nan = std::nan("");
  const stored logits(dtype::f32, {1, 7, 2},
                      {1, 2, 1, 2, nan, 0, -HUGE_VAL, -HUGE_VAL, HUGE_VAL, 0, 1, 2, -HUGE_VAL, 2});
  const stored ref(dtype::f32, {1, 7, 2},
                   {11, 12, 0, -HUGE_VAL, 0, 0, 0, 0, 0, 0, -HUGE_VAL, -HUGE_VAL, nan, 0});
  const stored narrow(dtype::f32, {1, 7, 1}, numbers(7));
  per_token<> kl(1, 7);
  ls::full_kl(exec, logits.any(), {.ref_logits = ref.any(), .kl = kl});
  CHECK_CLOSE(values_of(kl), {0, HUGE_VAL, nan, nan, nan, nan, nan}, 0);
  CHECK_REFUSED(ls::shape_error,
                ls::full_kl(exec, logits.any(), {.ref_logits = narrow.any(), .kl = kl}),
                "ref_logits is vocab=1", "vocab=2");
  CHECK_REFUSED(ls::argument_error, ls::full_kl(exec, logits.any(), {ref.any()}), "kl is missing");
}

TEST_CASE("rounding never makes the full KL of nearly equal logits negative") {
  test_executor exec = default_executor();
  const numbers values = dice(1).values(int64_t{32} * 50, -4, 4);
  const stored logits(dtype::f32, {1, 32, 50}, values);
  const stored ref(dtype::f32, {1, 32, 50},
                   reference::each(values.size(), [&](std::size_t i) { return values[i] + 0.1; }));
  per_token<> kl(1, 32);
  ls::full_kl(exec, logits.any(), {.ref_logits = ref.any(), .kl = kl});
  CHECK(std::ranges::min(values_of(kl)) >= 0);
  CHECK_CLOSE(values_of(kl), numbers(32));
}

TEST_CASE("the soft cap of long rows keeps its digits, between any two types") {
  test_executor exec = default_executor();
  dice random(0);
  for (const dtype type : {dtype::f32, dtype::bf16, dtype::f16}) {
    numbers logits = random.values(4200, -40, 40, type);
    std::ranges::copy(numbers{HUGE_VAL, -HUGE_VAL, std::nan(""), 0x1p-14, 49152}, logits.begin());
    for (const dtype out_type : {dtype::f32, dtype::bf16, dtype::f16}) {
      const stored given(type, {1, 2, 2100}, logits, &random);
      const stored out(out_type, {1, 2, 2100}, {}, &random);
      ls::soft_cap(exec, given.any(), {.out = out.any(), .cap = 16});
      CHECK(out.guards_are_intact());
      const numbers got = out.read();
      numbers ones(logits.size(), 1);
      ones[2] = std::nan("");
      CHECK_CLOSE(
          reference::each(got.size(),
                          [&](std::size_t i) { return got[i] / (16 * std::tanh(logits[i] / 16)); }),
          ones, out_type == dtype::f32 ? 3e-7 : 2e-3);
    }
  }
}

TEST_CASE("the soft cap and its gradient, in place") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 20 : 4); ++seed) {
    dice random(seed);
    batch tokens(random, 2, 3);
    const int64_t vocab = random.between(1, 70);
    const numbers logits = random.values(tokens.size() * vocab, -90, 90);
    const numbers incoming = random.values(tokens.size() * vocab, -1, 1, dtype::f16);
    const auto expected = [&](const std::function<double(std::size_t)>& of) {
      return reference::each(
          logits.size(), [&](std::size_t i) { return tokens.mask[i / to_size(vocab)] * of(i); });
    };
    const auto& given = tokens.input(logits, dtype::f32, vocab);
    const auto& grad = tokens.input(incoming, dtype::f16, vocab);
    ls::soft_cap(exec, given, {tokens.mask_operand(), given, 30});
    CHECK_CLOSE(given.read(),
                expected([&](std::size_t i) { return 30 * std::tanh(logits[i] / 30); }));
    ls::soft_cap_grad(exec, given, {tokens.mask_operand(), grad, grad, 30});
    CHECK_CLOSE(grad.read(), expected([&](std::size_t i) {
                  return incoming[i] / std::pow(std::cosh(logits[i] / 30), 2);
                }),
                5e-4);
  }
}

TEST_CASE("the full KL's gradient may overwrite the reference's logits") {
  test_executor exec = default_executor();
  const stored logits(dtype::f32, {1, 2, 70}, dice(1).values(140, -4, 4));
  const stored ref(dtype::f32, {1, 2, 70}, dice(2).values(140, -4, 4));
  const stored apart(dtype::f32, {1, 2, 70});
  const auto incoming = rows_of(1, {1, -2});
  for (const stored* grad : {&apart, &ref})
    ls::full_kl(exec, logits.any(),
                {.ref_logits = ref.any(), .grad_kl = incoming, .grad = grad->any()});
  CHECK(ref.read() == apart.read());
}

TEST_CASE("the full KL of rows at the least float, and of broken ones") {
  test_executor exec = default_executor();
  const double least = std::numeric_limits<float>::lowest();
  const double nan = std::nan("");
  const auto run = [&](const numbers& own, const numbers& theirs) {
    const stored logits(dtype::f32, {1, 1, 3}, own);
    const stored ref(dtype::f32, {1, 1, 3}, theirs);
    const stored grad(dtype::f32, {1, 1, 3});
    auto kl = rows_of(1, {0});
    ls::full_kl(exec, logits.any(), {.ref_logits = ref.any(), .kl = kl, .grad = grad.any()});
    numbers all = grad.read();
    all.push_back(values_of(kl)[0]);
    return all;
  };
  CHECK_CLOSE(run({least, least, least}, {0, 0, 0}), numbers(4, 0));
  CHECK_CLOSE(run({0, 0, 0}, {least, least, least}), numbers(4, 0));
  CHECK_CLOSE(run(numbers(3, -HUGE_VAL), {0, 0, 0}), numbers(4, nan));
  CHECK_CLOSE(run({0, 0, 0}, numbers(3, -HUGE_VAL)), numbers(4, nan));
  CHECK_CLOSE(run({-HUGE_VAL, 0, 1}, {nan, 0, 0}), numbers(4, nan));
}
