// Indices and shuffles for the kernels in which each warp works alone.
#pragma once

#include <cstdint>
#include <cub/util_ptx.cuh>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/exec/detail/cuda/lane.cuh"
#include "lockstep/exec/detail/cuda/tuning.cuh"

namespace lockstep::detail {

inline constexpr unsigned all_lanes = 0xffffffffU;

LOCKSTEP_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % warp_lanes); }
LOCKSTEP_DEVICE int warp_in_block() { return static_cast<int>(threadIdx.x / warp_lanes); }
LOCKSTEP_DEVICE std::int64_t warp_in_grid() {
  return std::int64_t{blockIdx.x} * block_warps + warp_in_block();
}

/// The same, through a shuffle. ptxas then knows that branches on it do not diverge.
LOCKSTEP_DEVICE unsigned uniform_warp_in_block() {
  return __shfl_sync(all_lanes, threadIdx.x / warp_lanes, 0);
}

constexpr std::int64_t blocks_for_warps(std::int64_t warps) noexcept {
  return ceil_div(warps, block_warps);
}

template <class T>
LOCKSTEP_DEVICE T from_lane(int source, const T& value) {
  return cub::ShuffleIndex<warp_lanes>(value, source, all_lanes);
}

/// Every lane gets `compute()`, which only the first one calls.
template <class Compute>
LOCKSTEP_DEVICE auto once_for_warp(const Compute& compute) {
  decltype(compute()) value = {};
  if (lane_index() == 0) value = compute();
  return from_lane(0, value);
}

/// Every lane gets `*from`, with one coalesced load.
template <class T>
LOCKSTEP_DEVICE T load_for_warp(const T* from) {
  constexpr int count = sizeof(T) / 4;
  const std::uint32_t own =
      lane_index() < count ? reinterpret_cast<const std::uint32_t*>(from)[lane_index()] : 0;
  fixed_array<std::uint32_t, count> words = {};
#pragma unroll
  for (int i = 0; i < count; ++i) words[i] = __shfl_sync(all_lanes, own, i);
  return bit_cast<T>(words);
}

}  // namespace lockstep::detail
