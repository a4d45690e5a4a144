// The memory traffic of AdamW.
#pragma once

#include "cuda/traffic/announce.cuh"
#include "train/adamw_trainer.hpp"

TEST_CASE_FIXTURE(gpu, "a step of AdamW") {
  for (const dtype type : {dtype::bf16, dtype::f32}) {
    const int64_t count = 64 * 1024;
    adamw_trainer run(exec, ls::local, {{"w", type, {count}}}, numbers(count, 1), {.max_norm = 1});
    run.reduce(numbers(count, 2));
    exec.synchronize();
    const int64_t weights = type == dtype::f32 ? 0 : 2;
    announced(
        exec, ls::detail::text("AdamW on ", name_of(type)),
        {.reads = (20 + weights) * count, .writes = (12 + weights) * count, .most_launches = 4},
        [&] { run.optimizer.step({.learning_rate = 0.1}); });
    CHECK(run.optimizer.summary().norm == 512);
  }
}
