// The memory traffic of the digest.
#pragma once

#include <lockstep/train/digest.hpp>

#include "cuda/traffic/announce.cuh"

TEST_CASE_FIXTURE(gpu, "the digest of a tied tensor at an odd address") {
  const int64_t count = 512 * 1024;
  const on_device table(dtype::bf16, {count}, numbers(count, 2), 1);
  announced(exec, "the digest", {.reads = 2 * count, .writes = 0, .most_launches = 1}, [&] {
    CHECK(ls::weight_digest(exec, {{"wte", table.values}, {"head", table.values}}) != 0);
  });
}
