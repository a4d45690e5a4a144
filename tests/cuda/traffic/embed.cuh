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
