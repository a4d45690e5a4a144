// The streaming kernels at real sizes. Before each call it prints the bytes that the call must
// move, so that whatever counts a kernel's memory traffic has something to compare with.
#include <cstdio>

#include "cuda/device.cuh"
#include "support/reference.hpp"

using ls::dtype;
using ls::detail::to_size;

namespace {

template <class Call>
void announced(ls::cuda_executor& exec, const std::string& name, int64_t reads, int64_t writes,
               const Call& call) {
  std::fputs(
      ls::detail::text("traffic: reads=", reads, " writes=", writes, " ", name, "\n").c_str(),
      stderr);
  call();
  exec.synchronize();
}

}  // namespace

TEST_CASE_FIXTURE(gpu, "log-probs and their gradient at real vocabularies") {
  dice random(1);
  for (const dtype type : {dtype::bf16, dtype::f32}) {
    for (const int64_t vocab : {32000, 50257, 151936}) {
      const std::string name = ls::detail::text(name_of(type), " ", vocab);
      const int64_t row_bytes = vocab * size_of(type);
      const numbers values = random.values(16 * vocab, -9, 9, type);
      const on_device logits(type, {2, 8, vocab}, values);
      const on_device grad(type, {2, 8, vocab});
      const on_device ids(dtype::i64, {2, 8}, numbers(16, 77));
      const on_device mask(dtype::i64, {2, 8}, {1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1});
      const on_device logprobs(dtype::f32, {2, 8});
      const on_device entropy(dtype::f32, {2, 8});
      const on_device logsumexp(dtype::f64, {2, 8});
      announced(exec, "logprobs " + name, 12 * row_bytes, 0, [&] {
        ls::token_logprobs(exec, logits, {ids, mask, logprobs, entropy, logsumexp});
      });
      announced(exec, "gradient " + name, 12 * row_bytes, 16 * row_bytes, [&] {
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

TEST_CASE_FIXTURE(gpu, "the embedding and pack at a real width") {
  dice random(2);
  const numbers rows = random.values(64 * 4096, -9, 9, dtype::bf16);
  const on_device table(dtype::bf16, {64, 4096}, rows);
  const on_device ids(dtype::i64, {1, 64},
                      reference::each(64, [](std::size_t i) { return static_cast<double>(i); }));
  const on_device out(dtype::bf16, {1, 64, 4096});
  const int64_t bytes = out.values.size_bytes();
  announced(exec, "embed bf16 4096", bytes, bytes,
            [&] { ls::embed(exec, table.values, {.indices = ids, .out = out}); });
  CHECK(out.read() == rows);

  const on_device odd(dtype::f32, {64 * 4096}, rows, 1);
  for (const dtype type : {dtype::f32, dtype::bf16}) {
    const auto layout = ls::make_layout({odd.values}, {.store_reals_as = type});
    const on_device buffer(type, {64 * 4096});
    announced(exec, ls::detail::text("pack misaligned f32 as ", name_of(type)), 2 * bytes,
              layout.bytes(), [&] { ls::pack(exec, {odd.values}, {layout, buffer.values}); });
    CHECK(buffer.read() == rows);
  }

  const on_device padded(dtype::f32, {64, 4096}, rows, 0, {4099, 1});
  const on_device buffer(dtype::f32, {64 * 4096});
  announced(exec, "pack padded rows of f32", 2 * bytes, 2 * bytes, [&] {
    ls::pack(exec, {padded.values}, {ls::make_layout({padded.values}), buffer.values});
  });
  CHECK(buffer.read() == rows);
}
