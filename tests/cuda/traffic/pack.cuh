// The memory traffic of pack and unpack.
#pragma once

#include "cuda/traffic/announce.cuh"

TEST_CASE_FIXTURE(gpu, "pack at a real width") {
  dice random(2);
  const numbers rows = random.values(64 * 4096, -9, 9, dtype::bf16);
  const int64_t bytes = 4 * std::ssize(rows);
  const on_device odd(dtype::f32, {64 * 4096}, rows, 1);
  for (const dtype type : {dtype::f32, dtype::bf16}) {
    const auto layout = ls::make_layout({odd.values}, {.store_reals_as = type});
    const on_device buffer(type, {64 * 4096});
    announced(exec, ls::detail::text("pack misaligned f32 as ", name_of(type)),
              {bytes, layout.bytes()},
              [&] { ls::pack(exec, {odd.values}, {layout, buffer.values}); });
    CHECK(buffer.read() == rows);
    const on_device back(dtype::f32, {64 * 4096});
    announced(exec, ls::detail::text("unpack f32 from ", name_of(type)), {layout.bytes(), bytes},
              [&] { ls::unpack(exec, {back.values}, {layout, buffer.values}); });
    CHECK(back.read() == rows);
  }

  const on_device padded(dtype::f32, {64, 4096}, rows, 0, {4099, 1});
  const on_device buffer(dtype::f32, {64 * 4096});
  announced(exec, "pack padded rows of f32", {bytes, bytes}, [&] {
    ls::pack(exec, {padded.values}, {ls::make_layout({padded.values}), buffer.values});
  });
  CHECK(buffer.read() == rows);
}
