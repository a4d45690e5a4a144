// The memory traffic of the gradient reducer's sum.
#pragma once

#include <lockstep/train/gradient_reducer.hpp>

#include "cuda/traffic/announce.cuh"

TEST_CASE_FIXTURE(gpu, "the sum of two micro-batches") {
  for (const dtype type : {dtype::bf16, dtype::f32}) {
    const int64_t count = 64 * 1024;
    const ls::flat_parameters model(exec, std::vector<ls::parameter_spec>{{"w", type, {count}}});
    ls::gradient_reducer reducer(exec, ls::local, model);
    for (const int64_t batch : reducer.begin_step(2)) {
      announced(
          exec, ls::detail::text("adding micro-batch ", batch, " of ", name_of(type)),
          {.reads = (size_of(type) + 4 * batch) * count, .writes = 4 * count, .most_launches = 1},
          [&] { reducer.end_micro_batch(); });
    }
    reducer.end_step();
  }
}
