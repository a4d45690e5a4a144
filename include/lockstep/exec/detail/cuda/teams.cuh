// `for_each_team` (skeletons/team.hpp) on CUDA: each item belongs to one warp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/cuda/engine.cuh"
#include "lockstep/exec/detail/cuda/warp.cuh"
#include "lockstep/exec/detail/skeletons/team.hpp"

namespace lockstep::detail {

struct warp_team {
  static LOCKSTEP_DEVICE int rank() { return lane_index(); }
  static LOCKSTEP_DEVICE int size() { return warp_lanes; }
  static LOCKSTEP_DEVICE void sync() { __syncwarp(); }

  template <class T>
  static LOCKSTEP_DEVICE T sum(T own) {
#pragma unroll
    for (int gap = warp_lanes / 2; gap > 0; gap /= 2) own += __shfl_xor_sync(all_lanes, own, gap);
    return own;
  }

  static LOCKSTEP_DEVICE std::uint32_t greatest(std::uint32_t own) {
#pragma unroll
    for (int gap = warp_lanes / 2; gap > 0; gap /= 2)
      own = greater(own, __shfl_xor_sync(all_lanes, own, gap));
    return own;
  }
};

template <class Body>
__global__ __launch_bounds__(block_threads, blocks_per_sm::team_kernel) void team_kernel(
    std::int64_t count, std::int64_t warps, std::byte* scratch, std::int64_t scratch_bytes,
    const __grid_constant__ Body body) {
  if (warp_in_grid() >= warps) return;
#pragma unroll 1
  for (std::int64_t at = warp_in_grid(); at < count; at += warps) {
    body(warp_team{}, at, scratch + warp_in_grid() * scratch_bytes);
    __syncwarp();
  }
}

template <class Body>
void for_each_team(const call_info& call, cuda_engine& engine, std::int64_t count,
                   const team_needs& needs, const Body& body) {
  constexpr std::int64_t most_scratch = 16 << 20;
  const std::int64_t bytes = checked_round_up(call, needs.scratch_bytes, 128);
  const std::int64_t warps =
      bytes == 0 ? count : std::min(count, std::max<std::int64_t>(most_scratch / bytes, 1));
  workspace_scope scope(call, engine.workspace);
  engine.launch(call, team_kernel<Body>, blocks_for_warps(warps), block_threads, count, warps,
                scope.take(warps * bytes), bytes, body);
}

}  // namespace lockstep::detail
