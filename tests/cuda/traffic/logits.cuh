// The memory traffic of sampling, the full KL and the soft cap.
#pragma once

#include "cuda/traffic/announce.cuh"

/// Roughly normal, with a deviation of 2.
inline numbers bell_shaped(int64_t count, dtype type, int seed) {
  const numbers parts = dice(seed).values(3 * count, -2, 2);
  const numbers sums = reference::each(to_size(count), [&](std::size_t i) {
    return parts[3 * i] + parts[3 * i + 1] + parts[3 * i + 2];
  });
  return stored(type, {count}, sums).read();
}

TEST_CASE_FIXTURE(gpu, "sampling at a real vocabulary") {
  constexpr int64_t vocab = 151936;
  constexpr int64_t rows = 8;
  for (const dtype type : {dtype::bf16, dtype::f32}) {
    const numbers values = bell_shaped(vocab, type, 1);
    const on_device row(type, {vocab}, values);
    const ls::any_view logits(
        {row.values.data(), type, shape{rows, vocab}, shape{0, 1}, ls::memory_space::device});
    const on_device ids(dtype::i64, {rows}, {0, 1, 2, 3, 4, 5, 6, 7});
    const on_device tokens(dtype::i64, {rows});
    const on_device scores(dtype::f32, {rows});
    const numbers logprobs = reference::softmax(values, 1).logprobs;
    const auto run = [&](const char* name, double passes, int64_t top_k, double top_p,
                         bool greedy = false) {
      announced(exec, ls::detail::text("sample ", name_of(type), " ", name),
                {rows * vocab * size_of(type), 0, true, passes}, [&] {
                  ls::sample_tokens(exec, logits,
                                    {.row_ids = ids,
                                     .tokens = tokens,
                                     .logprobs = scores,
                                     .top_k = top_k,
                                     .top_p = top_p,
                                     .greedy = greedy});
                });
      CHECK_CLOSE(scores.read().back(), logprobs[static_cast<std::size_t>(tokens.read().back())]);
    };
    run("plain", 1.1, vocab, 1);
    run("greedy", 1.1, vocab, 1, true);
    run("top-k 50", 3, 50, 1);
    run("top-p 0.9", 4, vocab, 0.9);
    run("top-k 50, top-p 0.9", 4, 50, 0.9);
    run("top-k 50000, top-p 0.9", 4.6, 50000, 0.9);
    const on_device kept(dtype::i32, {rows, 128});
    announced(exec, ls::detail::text("sample ", name_of(type), " top-k 50, with its set"),
              {rows * vocab * size_of(type), 0, true, 3.5}, [&] {
                ls::sample_tokens(exec, logits,
                                  {.row_ids = ids, .tokens = tokens, .top_k = 50, .kept = kept});
              });
  }
}

TEST_CASE_FIXTURE(gpu, "the full KL and the soft cap at real vocabularies") {
  for (const auto& [type, vocab] :
       {std::pair(dtype::bf16, 151936), {dtype::bf16, 50257}, {dtype::f32, 50257}}) {
    const std::string name = ls::detail::text(name_of(type), " ", vocab);
    const int64_t bytes = 2 * size_of(type) * vocab;
    const numbers values = dice(1).values(2 * vocab, -9, 9, type);
    const on_device logits(type, {1, 2, vocab}, values);
    const on_device ref(type, {1, 2, vocab}, numbers(values.size()));
    const on_device out(type, {1, 2, vocab});
    const on_device kl(dtype::f32, {1, 2});
    announced(exec, "full KL " + name, {2 * bytes, 0},
              [&] { ls::full_kl(exec, logits, {.ref_logits = ref, .kl = kl}); });
    CHECK_CLOSE(
        kl.read()[1],
        std::log(vocab) - reference::softmax(reference::row_of(values, 1, vocab), 1).entropy);
    announced(exec, "full KL and gradient " + name, {2 * bytes, bytes, false, 2.1},
              [&] { ls::full_kl(exec, logits, {.ref_logits = ref, .grad = out}); });
    announced(exec, "JSD and gradient " + name, {2 * bytes, bytes, false, 3.15}, [&] {
      ls::full_divergence(exec, logits, {.teacher_logits = ref, .grad = out, .beta = 0.5});
    });
    announced(exec, "forward KL and gradient " + name, {2 * bytes, bytes, false, 2.1},
              [&] { ls::full_divergence(exec, logits, {.teacher_logits = ref, .grad = out}); });
    announced(exec, "soft cap " + name, {bytes, bytes},
              [&] { ls::soft_cap(exec, logits, {.out = out, .cap = 30}); });
    CHECK_CLOSE(out.read().back(), 30 * std::tanh(values.back() / 30), 0x1p-8);
  }
}
