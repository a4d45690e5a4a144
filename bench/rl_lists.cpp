// A list of tokens for each position. peers/lists.py has the same shapes and options.
#include <lockstep/rl/logprobs_at.hpp>
#include <lockstep/rl/sample_tokens.hpp>
#include <stdexcept>

#include "harness.hpp"

namespace {

constexpr int64_t tokens = 512;
constexpr int64_t vocab = 50257;
constexpr int64_t listed = 50;

template <class T>
using per_entry = ls::tensor<T, ax::batch, ax::seq, ax::choice>;
using logits_tensor = ls::tensor<float, ax::batch, ax::seq, ax::vocab>;

/// Each list has one token from each 50th of the vocabulary, and starts with its position's token.
struct lists {
  explicit lists(bool are_sorted) {
    for (int64_t token = 0; token < tokens; ++token) {
      int64_t* const own = &all(0, token, 0);
      for (int64_t at = 0; at < listed; ++at)
        own[at] = 1000 * at + std::uniform_int_distribution<int64_t>(0, 999)(generator());
      if (!are_sorted) std::shuffle(own, own + listed, generator());
      first(0, token) = own[0];
    }
  }

  per_entry<int64_t> all{1, tokens, listed};
  per_token<int64_t> first{1, tokens};
};

void kept_logprobs(benchmark::State& state, bool are_sorted, bool differentiates) {
  const auto logits = normal(logits_tensor(1, tokens, vocab), 2);
  const lists sets(are_sorted);
  const auto incoming = normal(per_token<>(1, tokens));
  logits_tensor grad(1, differentiates ? tokens : 0, vocab);
  per_token<> logprobs(1, tokens);
  measure(state, {12 * sets.all.size(), 4 * grad.size(), sets.all.size()}, [&] {
    if (!differentiates) {
      return ls::token_logprobs(executor(), logits,
                                {.tokens = sets.first, .logprobs = logprobs, .kept = sets.all});
    }
    ls::token_logprobs_grad(executor(), logits,
                            {.tokens = sets.first,
                             .grad_logprobs = incoming,
                             .grad = grad,
                             .logprobs = logprobs,
                             .kept = sets.all});
  });
}

void kept_head(benchmark::State& state, bool differentiates) {
  constexpr int64_t features = 768;
  const auto hidden =
      normal(ls::tensor<float, ax::batch, ax::seq, ax::feature>(1, tokens, features));
  const auto weight = normal(ls::tensor<float, ax::vocab, ax::feature>(vocab, features), 0.05F);
  auto grad_hidden = hidden;
  auto grad_weight = weight;
  const lists sets(true);
  const auto incoming = normal(per_token<>(1, tokens));
  per_token<> logprobs(1, tokens);
  per_token<double> saved(1, tokens);
  const auto unused = [](const ls::matrix_product&) { throw std::logic_error("a product"); };
  measure(state, {4 * features * sets.all.size(), differentiates ? 4 * weight.size() : 0}, [&] {
    ls::linear_logprobs(executor(), hidden,
                        {.weight = weight,
                         .product = unused,
                         .tokens = sets.first,
                         .logprobs = logprobs,
                         .logsumexp = saved,
                         .kept = sets.all});
    if (!differentiates) return;
    ls::linear_logprobs_grad(executor(), hidden,
                             {.weight = weight,
                              .product = unused,
                              .tokens = sets.first,
                              .grad_logprobs = incoming,
                              .saved_logsumexp = saved,
                              .grad_hidden = grad_hidden,
                              .grad_weight = grad_weight,
                              .kept = sets.all});
  });
}

void logprobs_at(benchmark::State& state, bool differentiates) {
  const auto logits = normal(logits_tensor(1, tokens, vocab), 2);
  const lists given(false);
  const auto incoming = normal(per_entry<float>(1, tokens, listed));
  logits_tensor grad(1, differentiates ? tokens : 0, vocab);
  per_entry<float> logprobs(1, tokens, listed);
  per_token<double> saved(1, tokens);
  measure(state, {4 * logits.size(), 4 * grad.size(), logits.size()}, [&] {
    ls::logprobs_at(executor(), logits, {given.all, {}, logprobs, saved});
    if (differentiates)
      ls::logprobs_at_grad(executor(), logits, {given.all, {}, incoming, saved, grad});
  });
}

/// Top-k 50, which either hands out its set or follows all three penalties on 1024 earlier tokens.
void sampling(benchmark::State& state, bool penalises) {
  const auto logits = normal(ls::tensor<float, ax::batch, ax::vocab>(6, 151936), 4);
  const auto earlier = random_ids(6 * 1024, 151936);
  const ls::tensor<int64_t, ax::batch> ids(6);
  ls::tensor<int64_t, ax::batch> drawn(6);
  ls::tensor<float, ax::batch> logprobs(6);
  ls::tensor<int, ax::batch, ax::choice> kept(6, 64);
  ls::sample_tokens_args<> args{
      .row_ids = ids, .tokens = drawn, .logprobs = logprobs, .top_k = listed};
  if (penalises) {
    args.output_tokens = ls::view<const int64_t, ax::batch, ax::seq>(earlier.data(), 6, 1024);
    args.repetition_penalty = 1.2;
    args.frequency_penalty = args.presence_penalty = 0.3;
  } else {
    args.kept = kept;
  }
  measure(state, {4 * logits.size(), 0, logits.size()},
          [&] { ls::sample_tokens(executor(), logits, args); });
}

}  // namespace

void add_list_benchmarks() {
  add("kept_50/sorted/512x50257", kept_logprobs, true, false);
  add("kept_50/shuffled/512x50257", kept_logprobs, false, false);
  add("kept_50_and_grad/512x50257", kept_logprobs, true, true);
  add("kept_50_head/512x768x50257", kept_head, false);
  add("kept_50_head_and_grad/512x768x50257", kept_head, true);
  add("logprobs_at_50/512x50257", logprobs_at, false);
  add("logprobs_at_50_and_grad/512x50257", logprobs_at, true);
  add("top_k_and_kept/6x151936", sampling, false);
  add("top_k_and_penalties/6x151936", sampling, true);
}
