// Products with the listed rows of a head (params.hpp) on CUDA. No float is added atomically, so
// the bits are the same on every run.
#pragma once

#include <cstdint>

#include "lockstep/embed/detail/embed/sort_cuda.cuh"
#include "lockstep/exec/detail/cuda/logits.cuh"
#include "lockstep/exec/detail/cuda/loops.cuh"
#include "lockstep/exec/detail/cuda/teams.cuh"
#include "lockstep/rl/detail/listed_rows/params.hpp"

namespace lockstep::detail {

/// A warp for each entry. Neighbouring warps share a hidden state, which the cache then serves.
template <int Size>
__global__ __launch_bounds__(block_threads, blocks_per_sm::dot_rows_kernel) void dot_rows_kernel(
    const __grid_constant__ dot_params params) {
  using tile_type = real_tile<Size>;
  const std::int64_t entry = std::int64_t{blockIdx.x} * block_warps + uniform_warp_in_block();
  if (entry >= params.lists.entries()) return;
  const std::int64_t column = load_for_warp(params.lists.columns + entry);
  one_lane::lane sums[2] = {0.0F, 0.0F};
  if (column >= 0) {
    element_run runs[] = {params.hidden[entry / params.lists.width()], params.weight[column]};
    runs[0].type = runs[1].type = Size == 4 ? dtype::f32 : params.logits.type;
    const std::int64_t features = params.hidden.vectors.inner;
#pragma unroll 1
    for (std::int64_t first = 0; first < features; first += tile_type::elements) {
      input_tiles<Size, 2> tiles(runs, features, first);
      if (features - first < tile_type::elements) {
#pragma unroll
        for (int i = 0; i < tile_type::each; ++i) {
          if (tile_type::place_of(i) >= static_cast<int>(features - first))
            tiles.of[0].value[i] = tiles.of[1].value[i] = 0;
        }
      }
#pragma unroll
      for (int i = 0; i < tile_type::each; ++i)
        sums[i % 2] = fma(tiles.of[0].value[i], tiles.of[1].value[i], sums[i % 2]);
    }
  }
  const float product = warp_team::sum((sums[0] + sums[1]).value);
  if (lane_index() == 0) params.write(entry, column, product);
}

template <on_cuda Engine>
void dot_listed_rows(const call_info& call, Engine& engine, const dot_params& params) {
  visit_tile_size({{}, {}, {params.hidden.vectors}}, [&](auto size) {
    engine.launch(call, dot_rows_kernel<decltype(size)::value>,
                  blocks_for_warps(params.lists.entries()), block_threads, params);
  });
}

struct find_group_start {
  token_keys sorted;
  std::int64_t entries;
  std::int64_t* starts;

  LOCKSTEP_DEVICE void operator()(std::int64_t column) const {
    starts[column] = sorted.start_of(column, entries);
  }
};

template <on_cuda Engine>
entry_groups group_entries(const call_info& call, Engine& engine, workspace_scope& scope,
                           const embed_params& entries) {
  const std::int64_t count = entries.indices.rows.tokens;
  const token_keys sorted = count == 0 ? token_keys{} : sort_tokens(call, engine, scope, entries);
  auto* const starts = scope.take<std::int64_t>(entries.table_rows() + 1);
  for_each_index(call, engine, entries.table_rows() + 1, find_group_start{sorted, count, starts});
  return {starts, reinterpret_cast<const std::int64_t*>(sorted.keys),
          (std::int64_t{1} << sorted.number_bits) - 1};
}

/// A warp for each tile of each sum. Its lanes look up 32 terms at once, and it adds them in order.
template <int Size>
__global__ __launch_bounds__(block_threads, blocks_per_sm::sum_rows_kernel) void sum_rows_kernel(
    const __grid_constant__ sum_params params, const unsigned tiles) {
  using tile_type = real_tile<Size>;
  const std::int64_t warp = std::int64_t{blockIdx.x} * block_warps + uniform_warp_in_block();
  const std::int64_t number = warp / tiles;
  if (number >= params.out.rows.tokens) return;
  const element_run out = params.out[number];
  const std::int64_t features = params.out.vectors.inner;
  const std::int64_t first =
      (warp - number * tiles) * tile_type::elements - tile_type::head_of(out);
  std::int64_t at = params.start_of(number);
  const std::int64_t end = params.start_of(number + 1);
  if (first >= features || (params.accumulates && at == end)) return;
  tile_type sum = {};
  if (params.accumulates) sum = input_tiles<Size, 1>({out}, features, first).of[0];
#pragma unroll 1
  for (; at < end; at += warp_lanes) {
    const sum_params::term own =
        at + lane_index() < end ? params.term_at(at + lane_index()) : sum_params::term{};
#pragma unroll 1
    for (unsigned left = __ballot_sync(all_lanes, own.weight != 0); left != 0; left &= left - 1) {
      const sum_params::term next = from_lane(__ffs(static_cast<int>(left)) - 1, own);
      const input_tiles<Size, 1> row({params.run_at(next.vector)}, features, first);
#pragma unroll
      for (int i = 0; i < tile_type::each; ++i)
        sum.value[i] = __fmaf_rn(row.of[0].value[i], next.weight, sum.value[i]);
    }
  }
  sum.store(out, features, first);
}

template <on_cuda Engine>
void sum_listed_rows(const call_info& call, Engine& engine, const sum_params& params) {
  visit_tile_size({{}, {}, {params.sources.vectors}, params.out.vectors}, [&](auto size) {
    using tile_type = real_tile<decltype(size)::value>;
    const std::int64_t tiles =
        ceil_div(params.out.vectors.inner + tile_type::line_bytes / 2, tile_type::elements);
    engine.launch(call, sum_rows_kernel<decltype(size)::value>,
                  blocks_for_warps(params.out.rows.tokens * tiles), block_threads, params,
                  static_cast<unsigned>(tiles));
  });
}

}  // namespace lockstep::detail
