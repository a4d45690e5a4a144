// Position ids on CUDA: a block scans each row.
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>

#include "lockstep/embed/position_ids.hpp"
#include "lockstep/exec/cuda/rows.cuh"

namespace lockstep::detail {

template <class Engine>
__global__ __launch_bounds__(row_threads) void positions_kernel(
    const __grid_constant__ positions_job job, const offsets_watch offsets) {
  using scan = cub::BlockScan<int, row_threads>;
  __shared__ typename scan::TempStorage storage;
  offsets.check(job.rows);
  const row_span row = job.rows[blockIdx.x];
  std::int64_t earlier = 0;
  for (std::int64_t first = 0; first < row.length; first += row_threads) {
    const std::int64_t column = first + threadIdx.x;
    const bool live = column < row.length && job.mask.is_live(row, column);
    int seen = 0;
    int total = 0;
    scan(storage).InclusiveSum(live ? 1 : 0, seen, total);
    if (column < row.length) job.write(row, column, live, earlier + seen);
    earlier += total;
    __syncthreads();
  }
}

template <on_cuda Engine>
void write_positions(const context& call, Engine& engine, const positions_job& job) {
  if (job.rows.tokens == 0) return;
  engine.launch(call, positions_kernel<Engine>, job.rows.count, row_threads, job,
                offsets_watch(call, engine, job.rows));
  engine.conclude(call);
}

}  // namespace lockstep::detail
