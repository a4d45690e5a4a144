// The CUDA kernel of the embedding: a warp for each token.
#pragma once

#include "lockstep/embed/embed_job.hpp"
#include "lockstep/embed/index_check_cuda.cuh"
#include "lockstep/exec/cuda/copy.cuh"

namespace lockstep::detail {

template <class Engine>
__global__ __launch_bounds__(block_threads,
                             8) void gather_kernel(const __grid_constant__ embed_job job,
                                                   const __grid_constant__ index_watch watch) {
  watch.check_offsets(job.indices);
  if (warp_in_grid() >= job.indices.rows.tokens) return;
  const token_place place(job.indices.rows, warp_in_grid());
  const live_index index = once_for_warp([&] { return watch.read(job.indices, place); });
  const element_run to = job.vector_at(job.vectors.at(place.row, place.column));
  const tiled_copy copy = index ? tiled_copy{to, job.table_row(index.value), job.width()}
                                : tiled_copy::of_zeros(to, job.width());
  copy.run_all();
}

template <on_cuda Engine>
void gather_vectors(const context& call, Engine& engine, const embed_job& job) {
  engine.launch(call, gather_kernel<Engine>, blocks_for_warps(job.indices.rows.tokens),
                block_threads, job, index_watch(call, engine, job.indices.rows, job.limit));
  engine.conclude(call);
}

}  // namespace lockstep::detail
