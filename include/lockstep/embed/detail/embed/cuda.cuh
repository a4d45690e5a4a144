// The CUDA kernel of the embedding: a warp for each token.
#pragma once

#include "lockstep/embed/detail/embed/params.hpp"
#include "lockstep/embed/detail/indices/cuda.cuh"
#include "lockstep/exec/detail/cuda/copy.cuh"

namespace lockstep::detail {

template <class Engine>
__global__ __launch_bounds__(block_threads, blocks_per_sm::gather_kernel) void gather_kernel(
    const __grid_constant__ embed_params params, const __grid_constant__ index_checker checker) {
  checker.check_offsets(params.indices);
  if (warp_in_grid() >= params.indices.rows.tokens) return;
  const token_place place(params.indices.rows, warp_in_grid());
  const live_index index = once_for_warp([&] { return checker.read(params.indices, place); });
  const element_run to = params.vector_at(params.vectors.at(place.row, place.column));
  const tiled_copy copy = index ? tiled_copy{to, params.table_row(index.value), params.width()}
                                : tiled_copy::of_zeros(to, params.width());
  copy.run_all();
}

template <on_cuda Engine>
void gather_vectors(const call_info& call, Engine& engine, const embed_params& params) {
  engine.launch(call, gather_kernel<Engine>, blocks_for_warps(params.indices.rows.tokens),
                block_threads, params,
                index_checker(call, engine, params.indices.rows, params.limit));
  engine.conclude(call);
}

}  // namespace lockstep::detail
