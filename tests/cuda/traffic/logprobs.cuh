// The memory traffic of log-probs and their gradient.
#pragma once

#include "cuda/traffic/announce.cuh"

TEST_CASE_FIXTURE(gpu, "log-probs and their gradient at real vocabularies") {
  dice random(1);
  for (const dtype type : {dtype::bf16, dtype::f32}) {
    for (const int64_t vocab : {32000, 50257, 151936}) {
      const std::string name = ls::detail::text(name_of(type), " ", vocab);
      const int64_t row_bytes = vocab * size_of(type);
      const bool fills_gpu = vocab == 151936;
      const numbers values = random.values(16 * vocab, -9, 9, type);
      const on_device logits(type, {2, 8, vocab}, values);
      const on_device grad(type, {2, 8, vocab});
      const on_device ids(dtype::i64, {2, 8}, numbers(16, 77));
      const on_device mask(dtype::i64, {2, 8}, {1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1});
      const on_device logprobs(dtype::f32, {2, 8});
      const on_device entropy(dtype::f32, {2, 8});
      const on_device logsumexp(dtype::f64, {2, 8});
      announced(exec, "logprobs " + name, {12 * row_bytes, 0, fills_gpu}, [&] {
        ls::token_logprobs(exec, logits, {ids, mask, logprobs, entropy, logsumexp});
      });
      announced(exec, "gradient " + name, {12 * row_bytes, 16 * row_bytes, fills_gpu}, [&] {
        ls::token_logprobs_grad(exec, logits, {ids, mask, entropy, {}, logsumexp, {}, grad});
      });
      const reference::softmax last(reference::row_of(values, 15, vocab), 1);
      CHECK_CLOSE({logprobs.read()[15], entropy.read()[15]}, {last.logprobs[77], last.entropy},
                  5e-7);
      CHECK_CLOSE(grad.read()[to_size(15 * vocab + 77)],
                  last.entropy * -std::expm1(last.logprobs[77]), 0x1p-8);
    }
  }
}
