// The memory traffic of the embedding and its gradient.
#pragma once

#include "cuda/traffic/announce.cuh"

TEST_CASE_FIXTURE(gpu, "the embedding at a real width") {
  dice random(2);
  const numbers rows = random.values(64 * 4096, -9, 9, dtype::bf16);
  const on_device table(dtype::bf16, {64, 4096}, rows);
  const on_device ids(dtype::i64, {1, 64},
                      reference::each(64, [](std::size_t i) { return static_cast<double>(i); }));
  const on_device out(dtype::bf16, {1, 64, 4096});
  const int64_t bytes = out.values.size_bytes();
  announced(exec, "embed bf16 4096", {bytes, bytes},
            [&] { ls::embed(exec, table.values, {.indices = ids, .out = out}); });
  CHECK(out.read() == rows);
}

TEST_CASE_FIXTURE(gpu, "the embedding's gradient, for distinct indices and for equal ones") {
  const int64_t row_bytes = 2 * 4096;
  const on_device grad_out(dtype::bf16, {1, 128, 4096}, numbers(128 * 4096, 1));
  const on_device table(dtype::bf16, {160, 4096});
  for (const bool are_equal : {false, true}) {
    const on_device ids(dtype::i64, {1, 128}, reference::each(128, [&](std::size_t i) {
                          return static_cast<double>(are_equal ? 0 : i);
                        }));
    announced(exec, are_equal ? "embed_grad bf16 4096, equal" : "embed_grad bf16 4096, distinct",
              {128 * row_bytes, 160 * row_bytes},
              [&] { ls::embed_grad(exec, table.values, {.indices = ids, .grad_out = grad_out}); });
    CHECK(table.read()[4095] == (are_equal ? 128 : 1));
  }
}
