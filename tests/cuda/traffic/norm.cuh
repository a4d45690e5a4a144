// The memory traffic of the gradient norm and of clipping.
#pragma once

#include <deque>

#include "cuda/traffic/announce.cuh"

TEST_CASE_FIXTURE(gpu, "the norm and clipping of many tensors at odd addresses") {
  for (const dtype type : {dtype::bf16, dtype::f32}) {
    const int64_t count = 128 * 128;
    std::deque<on_device> tensors;
    std::vector<ls::any_view> list;
    list.reserve(16);
    for (int i = 0; i < 16; ++i)
      list.push_back(tensors.emplace_back(type, shape{count}, numbers(count, 2), i % 4).values);
    const int64_t bytes = 16 * count * size_of(type);
    const std::string name = ls::detail::text(" of 16 tensors of ", name_of(type));
    announced(exec, "norm" + name, {.reads = bytes, .writes = 0, .most_launches = 1},
              [&] { CHECK(ls::gradient_norm(exec, ls::local, {.sharded = list}) == 1024); });

    const on_device norm(dtype::f32, {1});
    const auto clip = [&] {
      ls::clip_gradients(exec, ls::local, {.sharded = list, .max_norm = 512, .norm = norm.values});
    };
    announced(exec, "clipping" + name, {.reads = 2 * bytes, .writes = bytes, .most_launches = 4},
              clip);
    announced(exec, "needless clipping" + name, {bytes, 0}, clip);
    CHECK(tensors.back().read() == numbers(count, 1));
  }
}
