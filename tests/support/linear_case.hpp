// An output layer, its tokens, and their scores and gradients by definition.
#pragma once

#include <lockstep/rl/linear_logprobs.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"

#if defined(LOCKSTEP_TEST_ON_CUDA)
#include <lockstep/exec/detail/cuda/engine.cuh>
#endif

struct linear_case {
  linear_case(dice& random, numbers live, int64_t vocab_size, int64_t feature_count,
              ls::dtype type = ls::dtype::f32, double soft_cap = 0, bool has_bias = false,
              double logit_scale = 1)
      : vocab(vocab_size),
        features(feature_count),
        cap(soft_cap),
        scale(logit_scale),
        mask(std::move(live)),
        hidden(random.values(std::ssize(mask) * features, -1, 1, type)),
        weight(random.values(vocab * features, -1, 1, type)),
        ids(random.values(std::ssize(mask), 0, static_cast<double>(vocab) - 0.01, ls::dtype::i32)),
        of_logprobs(random.values(std::ssize(mask), -1, 1)),
        of_entropy(random.values(std::ssize(mask), -1, 1)),
        logits(mask.size() * ls::detail::to_size(vocab)),
        grad_logits(logits.size()),
        logprobs(mask.size()),
        entropy(mask.size()),
        grad_hidden(hidden.size()),
        grad_weight(weight.size()),
        bias(has_bias ? random.values(vocab, -2, 2, type) : numbers(ls::detail::to_size(vocab))),
        grad_bias(bias.size()) {
    for (std::size_t token = 0; token < mask.size(); ++token) {
      if (token % 5 == 1) of_logprobs[token] = of_entropy[token] = 0;
      if (mask[token] != 0) work_out(token);
    }
  }

  static constexpr double temperature = 0.8;
  int64_t vocab;
  int64_t features;
  double cap;
  double scale;
  numbers mask, hidden, weight, ids, of_logprobs, of_entropy;
  numbers logits, grad_logits, logprobs, entropy, grad_hidden, grad_weight, bias, grad_bias;

 private:
  void work_out(std::size_t token) {
    const auto width = ls::detail::to_size(features);
    const numbers own = reference::each(ls::detail::to_size(vocab), [&](std::size_t j) {
      const double product = reference::sum(reference::each(
          width, [&](std::size_t k) { return hidden[token * width + k] * weight[j * width + k]; }));
      const double z = scale * (product + bias[j]);
      return cap == 0 ? z : cap * std::tanh(z / cap);
    });
    const reference::softmax scores(own, temperature);
    const auto target = static_cast<std::size_t>(ids[token]);
    logprobs[token] = scores.logprobs[target];
    entropy[token] = scores.entropy;
    for (std::size_t j = 0; j < own.size(); ++j) {
      const double p = std::exp(scores.logprobs[j]);
      const double slope = (of_logprobs[token] * ((j == target ? 1 : 0) - p) -
                            of_entropy[token] * p * (scores.logprobs[j] + scores.entropy)) /
                           temperature * scale * (cap == 0 ? 1 : 1 - own[j] * own[j] / (cap * cap));
      logits[token * own.size() + j] = own[j];
      grad_logits[token * own.size() + j] = slope;
      grad_bias[j] += slope;
      for (std::size_t k = 0; k < width; ++k) {
        grad_hidden[token * width + k] += slope * weight[j * width + k];
        grad_weight[j * width + k] += slope * hidden[token * width + k];
      }
    }
  }
};

/// Runs a random layer both ways with `product`. `is_dense` keeps the weight as BLAS needs it.
inline void check_linear_layer(int seed, const ls::product_function& product, ls::dtype type,
                               bool is_dense, int64_t most_vocab) {
  using ls::dtype;
  CAPTURE(seed);
  test_executor exec = default_executor();
  dice random(seed);
  batch tokens(random, 3, 6);
  const bool has_bias = seed % 2 == 1;
  const linear_case layer(random, tokens.mask, random.between(1, most_vocab), random.between(1, 9),
                          type, random.pick({0.0, 0.0, 1.5}), has_bias, seed % 3 == 1 ? 0.7 : 1);
  const auto table = [&](dtype of, const numbers& values) {
    return stored(of, {layer.vocab, layer.features}, values, is_dense ? nullptr : &random);
  };
  const stored weight = table(type, layer.weight);
  const bool accumulates = random.one_in(2);
  const stored grad_weight = table(random.pick({type, dtype::f32}),
                                   accumulates ? numbers(layer.weight.size(), 1) : numbers());
  const stored bias(type, {layer.vocab}, layer.bias, &random);
  const stored grad_bias(random.pick({type, dtype::f32}), {layer.vocab},
                         accumulates ? numbers(layer.bias.size(), 1) : numbers(), &random);
  const auto if_biased = [&](const stored& of) { return ls::any_rows{of.any(), {}, has_bias}; };
  const auto& hidden = tokens.input(layer.hidden, type, layer.features);
  const auto& grad_hidden = random.one_in(2) ? hidden : tokens.output(dtype::f32, layer.features);
  const auto& ids = tokens.input(layer.ids, random.id_type());
  const auto& mask = tokens.mask_operand();
  const auto& logprobs = tokens.output();
  const auto& entropy = tokens.output();
  const auto& logsumexp = tokens.output(dtype::f64);
  const std::optional<ls::real> cap =
      layer.cap == 0 ? std::nullopt : std::optional<ls::real>(layer.cap);
  // The smaller workspace makes several blocks and several tiles.
  const int64_t bytes = 2100 + 80 * tokens.size() + random.pick({500, 3000, 100'000});
  std::optional<ls::integer> most_live;
  if (random.one_in(2))
    most_live = static_cast<int>(reference::sum(tokens.mask)) + random.between(0, 2);

  ls::linear_logprobs(exec, hidden,
                      {weight.any(),
                       product,
                       ids,
                       mask,
                       logprobs,
                       entropy,
                       logsumexp,
                       linear_case::temperature,
                       {},
                       cap,
                       bytes,
                       most_live,
                       {},
                       "vocabulary",
                       {},
                       if_biased(bias),
                       layer.scale});
  const double tolerance = type == dtype::f32 ? 3e-6 : type == dtype::f16 ? 5e-3 : 4e-2;
  CHECK_CLOSE(logprobs.read(), layer.logprobs, tolerance);
  CHECK_CLOSE(entropy.read(), layer.entropy, tolerance);
  ls::linear_logprobs_grad(exec, hidden,
                           {weight.any(),
                            product,
                            ids,
                            mask,
                            tokens.input(layer.of_logprobs),
                            tokens.input(layer.of_entropy),
                            logsumexp,
                            entropy,
                            grad_hidden,
                            grad_weight.any(),
                            accumulates,
                            linear_case::temperature,
                            {},
                            cap,
                            bytes,
                            most_live,
                            {},
                            "vocabulary",
                            if_biased(bias),
                            layer.scale,
                            if_biased(grad_bias)});
  CHECK_CLOSE(grad_hidden.read(), layer.grad_hidden, tolerance);
  const auto check_sum = [&](const stored& got, const numbers& gradient) {
    const auto total = [&](std::size_t i) { return gradient[i] + (accumulates ? 1 : 0); };
    CHECK_CLOSE(got.read(), reference::each(gradient.size(), total), tolerance);
    CHECK(got.guards_are_intact());
  };
  check_sum(grad_weight, layer.grad_weight);
  if (has_bias) check_sum(grad_bias, layer.grad_bias);
  // Beside the tiles, the kernels need a few numbers for each token and each column.
  const int64_t peak = ls::detail::engine_of(exec).workspace.peak_bytes();
  CHECK((peak >= bytes && peak <= bytes + 4096 + 128 * tokens.size() + 16 * layer.vocab));
}
