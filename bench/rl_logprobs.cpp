#include <lockstep/rl/logprobs.hpp>

#include "harness.hpp"

namespace {

enum class passes { forward, fused, two_calls };

template <class T>
void logprobs(benchmark::State& state, int64_t rows, int64_t vocab, passes kind) {
  using logits_type = ls::tensor<T, ax::batch, ax::seq, ax::vocab>;
  const auto logits = normal(logits_type(1, rows, vocab), 3);
  const auto ids = random_ids(rows, vocab);
  const auto grad_logprobs = normal(per_token<>(1, rows));
  const auto grad_entropy = normal(per_token<>(1, rows));
  logits_type grad(logits.extents());
  per_token<> logprobs(1, rows);
  per_token<> entropy(1, rows);
  per_token<double> logsumexp(1, rows);
  const auto forward = [&] {
    ls::token_logprobs(
        executor(), logits,
        {.tokens = ids, .logprobs = logprobs, .entropy = entropy, .logsumexp = logsumexp});
  };
  ls::token_logprobs_grad_args<> args{
      .tokens = ids, .grad_logprobs = grad_logprobs, .grad_entropy = grad_entropy, .grad = grad};
  const int64_t count = logits.size();
  const int64_t bytes = count * int64_t{sizeof(T)};
  if (kind == passes::forward) return measure(state, {bytes, 0, count}, forward);
  if (kind == passes::fused) {
    args.logprobs = logprobs;
    args.entropy = entropy;
    return measure(state, {bytes, bytes, count},
                   [&] { ls::token_logprobs_grad(executor(), logits, args); });
  }
  args.saved_logsumexp = logsumexp;
  args.saved_entropy = entropy;
  measure(state, {2 * bytes, bytes, 2 * count}, [&] {
    forward();
    ls::token_logprobs_grad(executor(), logits, args);
  });
}

template <class T>
void add_shape(int64_t rows, int64_t vocab) {
  const std::string shape = ls::detail::text(name_of(ls::dtype_of<T>), "/", rows, "x", vocab);
  add("logprobs/" + shape, logprobs<T>, rows, vocab, passes::forward);
  add("logprobs_and_grad/" + shape, logprobs<T>, rows, vocab, passes::fused);
  add("logprobs_then_grad/" + shape, logprobs<T>, rows, vocab, passes::two_calls);
}

}  // namespace

void add_logprob_benchmarks() {
  add_shape<float>(512, 50257);
  add_shape<ls::bf16>(512, 50257);
}
