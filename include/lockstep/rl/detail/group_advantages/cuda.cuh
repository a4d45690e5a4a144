// Group advantages on CUDA. Each of this rank's rows has a warp, which scans all ranks' rows for
// the same group. That takes no hash table and no sort.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cuda/engine.cuh"
#include "lockstep/exec/detail/cuda/warp.cuh"
#include "lockstep/rl/detail/group_advantages/formula.hpp"

namespace lockstep::detail {

LOCKSTEP_DEVICE group_sums sums_by_warp(const groups_params& params, std::int64_t group,
                                        bool takes_all) {
  group_sums sums;
#pragma unroll 1
  for (int pass = 0; pass < group_sums::passes; ++pass) {
    for (std::int64_t at = lane_index(); at < params.total; at += warp_lanes) {
      if (takes_all || params.all[at].group == group) sums.add(pass, params.counted_score(at));
    }
#pragma unroll 1
    for (int stride = warp_lanes / 2; stride > 0; stride /= 2) {
      sums.merge(pass, from_lane(lane_index() ^ stride, sums));
    }
    sums.finish(pass);
  }
  return sums;
}

template <class Engine>
__global__ __launch_bounds__(block_threads, blocks_per_sm::groups_kernel) void groups_kernel(
    const __grid_constant__ groups_params params) {
  const std::int64_t row = warp_in_grid();
  if (row >= params.count) return;
  const group_sums group = sums_by_warp(params, params.all[params.first + row].group, false);
  group_sums batch;
  if (params.scale == group_scale::batch) batch = sums_by_warp(params, 0, true);
  if (lane_index() == 0) params.write(row, group, batch);
}

template <on_cuda Engine>
void compute_group_advantages(const call_info& call, Engine& engine, const groups_params& params) {
  engine.launch(call, groups_kernel<Engine>, blocks_for_warps(params.count), block_threads, params);
  engine.conclude(call);
}

}  // namespace lockstep::detail
