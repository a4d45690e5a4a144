#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <lockstep/rl/logits_loss.hpp>
#include <lockstep/rl/logprobs.hpp>
#include <optional>
#include <stdexcept>
#include <string>

#include "harness.hpp"

namespace {

enum class passes { forward, fused, two_calls };

template <class T>
using logits_tensor = ls::tensor<T, ax::batch, ax::seq, ax::vocab>;

/// `bench/compare` writes a real model's logits to the file.
template <class T>
logits_tensor<T> draw_logits(int64_t rows, int64_t vocab, const std::string& kind) {
  logits_tensor<T> logits(1, rows, kind == "-sliced" ? (vocab + 63) / 64 * 64 : vocab);
  if (kind != "-real") {
    logits = normal(std::move(logits), kind == "-flat" ? 0.01F : 3);
    if (kind == "-sorted") {
      std::ranges::sort(logits.data(), logits.data() + vocab, {}, [](T x) { return float{x}; });
      for (int64_t row = 1; row < rows; ++row)
        std::copy_n(logits.data(), vocab, &logits(0, row, 0));
    }
    for (int64_t at = 0; kind == "-banned" && at < logits.size(); ++at) {
      if (at % vocab % 10 != 0) logits.data()[at] = T(-HUGE_VALF);
    }
    return logits;
  }
  const char* const path = std::getenv("LOCKSTEP_BENCH_LOGITS");
  std::ifstream file(path == nullptr ? "" : path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(logits.data()), logits.size() * int64_t{sizeof(T)}))
    throw std::runtime_error("LOCKSTEP_BENCH_LOGITS names no file of logits; run bench/compare");
  return logits;
}

template <class T>
void logprobs(benchmark::State& state, int64_t rows, int64_t vocab, const char* variant,
              passes kind) {
  const auto whole = draw_logits<T>(rows, vocab, variant);
  const auto logits = whole.slice(ax::vocab{}, 0, vocab);
  std::optional<per_token<bool>> mask;
  if (variant == std::string("-half_masked")) {
    mask.emplace(1, rows);
    for (int64_t row = 0; row < rows; ++row) (*mask)(0, row) = row % 128 < 64;
  }
  const auto ids = random_ids(rows, vocab);
  const auto grad_logprobs = normal(per_token<>(1, rows));
  const auto grad_entropy = normal(per_token<>(1, rows));
  logits_tensor<T> grad(1, kind == passes::forward ? 0 : rows, vocab);
  per_token<> logprobs(1, rows);
  per_token<> entropy(1, rows);
  per_token<double> logsumexp(1, rows);
  const auto forward = [&] {
    ls::token_logprobs(executor(), logits,
                       {.tokens = ids,
                        .mask = mask,
                        .logprobs = logprobs,
                        .entropy = entropy,
                        .logsumexp = logsumexp});
  };
  ls::token_logprobs_grad_args<> args{.tokens = ids,
                                      .mask = mask,
                                      .grad_logprobs = grad_logprobs,
                                      .grad_entropy = grad_entropy,
                                      .grad = grad};
  const int64_t count = logits.size() / (mask ? 2 : 1);
  const int64_t bytes = count * int64_t{sizeof(T)};
  const int64_t written = logits.size() * int64_t{sizeof(T)};
  if (kind == passes::forward) return measure(state, {bytes, 0, count}, forward);
  if (kind == passes::fused) {
    args.logprobs = logprobs;
    args.entropy = entropy;
    return measure(state, {bytes, written, count},
                   [&] { ls::token_logprobs_grad(executor(), logits, args); });
  }
  args.saved_logsumexp = logsumexp;
  args.saved_entropy = entropy;
  measure(state, {2 * bytes, written, 2 * count}, [&] {
    forward();
    ls::token_logprobs_grad(executor(), logits, args);
  });
}

/// PPO's loss with an entropy bonus. No token is clipped, so every row has a gradient.
template <class T>
void loss_from_logits(benchmark::State& state, int64_t rows, int64_t vocab, bool is_one_call) {
  const auto logits = draw_logits<T>(rows, vocab, "");
  const auto ids = random_ids(rows, vocab);
  const auto advantages = normal(per_token<>(1, rows));
  logits_tensor<T> grad(1, rows, vocab);
  per_token<> logprobs(1, rows);
  per_token<> entropy(1, rows);
  per_token<> grad_logprobs(1, rows);
  per_token<> grad_entropy(1, rows);
  per_token<double> logsumexp(1, rows);
  const ls::policy_loss_args<> loss{.logprobs = logprobs,
                                    .old_logprobs = logprobs,
                                    .advantages = advantages,
                                    .mask = ls::no_mask,
                                    .normalizer = rows,
                                    .grad = grad_logprobs,
                                    .entropy = entropy,
                                    .entropy_weight = 0.01,
                                    .grad_entropy = grad_entropy};
  const int64_t bytes = logits.size() * int64_t{sizeof(T)};
  measure(state, {bytes, bytes, logits.size()}, [&] {
    if (is_one_call)
      return ls::logits_loss(executor(), logits, {ids, logprobs, entropy, grad}, loss);
    ls::token_logprobs(executor(), logits, {ids, {}, logprobs, entropy, logsumexp});
    ls::policy_loss(executor(), loss);
    ls::token_logprobs_grad(executor(), logits,
                            {ids, {}, grad_logprobs, grad_entropy, logsumexp, entropy, grad});
  });
}

template <class T>
void add_loss(int64_t rows, int64_t vocab) {
  const std::string shape = ls::detail::text(name_of(ls::dtype_of<T>), "/", rows, "x", vocab);
  add("logits_loss/" + shape, loss_from_logits<T>, rows, vocab, true);
  add("loss_in_three_calls/" + shape, loss_from_logits<T>, rows, vocab, false);
}

template <class T>
void add_shape(int64_t rows, int64_t vocab, const char* variant = "") {
  const std::string shape =
      ls::detail::text(name_of(ls::dtype_of<T>), variant, "/", rows, "x", vocab);
  add("logprobs/" + shape, logprobs<T>, rows, vocab, variant, passes::forward);
  add("logprobs_and_grad/" + shape, logprobs<T>, rows, vocab, variant, passes::fused);
  add("logprobs_then_grad/" + shape, logprobs<T>, rows, vocab, variant, passes::two_calls);
}

}  // namespace

void add_logprob_benchmarks() {
  for (const int64_t rows : {1, 512, 5120}) add_shape<float>(rows, 50257);
  for (const int64_t rows : {512, 5120}) add_shape<ls::bf16>(rows, 50257);
  for (const int64_t rows : {1, 256, 16384}) add_shape<ls::bf16>(rows, 151936);
  add_shape<ls::bf16>(16384, 32000);
  add_shape<float>(512, 32000);
  add_shape<float>(256, 151936);
  add_shape<float>(2, 32);
  add_shape<ls::f16>(512, 50257);
  add_loss<float>(512, 50257);
  add_loss<ls::bf16>(512, 50257);
  for (const char* const variant : {"-sliced", "-half_masked"})
    add_shape<ls::bf16>(512, 50257, variant);
  for (const char* const variant : {"-flat", "-sorted", "-banned"})
    add_shape<float>(512, 50257, variant);
  if (std::getenv("LOCKSTEP_BENCH_LOGITS") != nullptr) add_shape<float>(512, 50257, "-real");
}
