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

TEST_CASE("the full KL at its edges") {
  test_executor exec = default_executor();
  const stored logits(dtype::f32, {1, 4, 2}, {1, 2, 1, 2, std::nan(""), 0, -HUGE_VAL, -HUGE_VAL});
  const stored ref(dtype::f32, {1, 4, 2}, {11, 12, 0, -HUGE_VAL, 0, 0, 0, 0});
  const stored narrow(dtype::f32, {1, 4, 1}, numbers(4));
  per_token<> kl(1, 4);
  ls::full_kl(exec, logits.any(), {.ref_logits = ref.any(), .kl = kl});
  CHECK_CLOSE(values_of(kl), {0, HUGE_VAL, std::nan(""), std::nan("")}, 0);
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
