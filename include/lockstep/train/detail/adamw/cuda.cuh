// The GPU's two passes of AdamW. Every block is whole and aligned, so neither has a tail.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cuda/loops.cuh"
#include "lockstep/exec/detail/cuda/real_word.cuh"
#include "lockstep/exec/detail/cuda/tile.cuh"
#include "lockstep/reduce/detail/norm/cuda.cuh"
#include "lockstep/train/detail/adamw/formula.hpp"

namespace lockstep::detail {

/// What a thread loads at once.
struct alignas(16) four_floats {
  float of[4];
};

/// A warp's sum of one block's squares. Every lane gets it.
LOCKSTEP_DEVICE double squares_by_warp(const float* block) {
  static_assert(4 * warp_lanes == sums_for_block);
  constexpr int steps = block_elements / sums_for_block;
  four_floats values[steps];
#pragma unroll
  for (int s = 0; s < steps; ++s)
    values[s] = reinterpret_cast<const four_floats*>(block)[s * warp_lanes + lane_index()];
  return squares_of_block([&](float scale) {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (const four_floats& four : values) {
        const float value = __fmul_rn(four.of[i], scale);
        sums[i] = __fmaf_rn(value, value, sums[i]);
      }
#pragma unroll
      for (int apart = warp_lanes / 2; apart > 0; apart /= 2)
        sums[i] += __shfl_xor_sync(all_lanes, sums[i], apart);
    }
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
  });
}

/// The blocks of the shard that one block of threads sums, for one round of atomics.
inline constexpr int blocks_summed_together = 4 * block_warps;

template <class Engine>
__global__ __launch_bounds__(
    block_threads,
    blocks_per_sm::shard_squares_kernel) void shard_squares_kernel(const float* gradients,
                                                                   std::int64_t block_count,
                                                                   exact_sum* total) {
  __shared__ double terms[blocks_summed_together];
#pragma unroll 1
  for (int i = warp_in_block(); i < blocks_summed_together; i += block_warps) {
    const std::int64_t at = std::int64_t{blockIdx.x} * blocks_summed_together + i;
    const double own = at < block_count ? squares_by_warp(gradients + at * block_elements) : 0;
    if (lane_index() == 0) terms[i] = own;
  }
  add_by_block(terms, total);
}

inline constexpr unsigned threads_for_block = block_elements / 4;

/// Updates this thread's four elements.
template <class Word>
LOCKSTEP_DEVICE void update_four(const adamw_shard& shard, const weight_block& block,
                                 const adamw_factors& with) {
  const unsigned within = threadIdx.x;
  const std::int64_t at = std::int64_t{blockIdx.x} * threads_for_block + within;
  using one_lane::lane;
  using four_weights = chunk<4 / Word::count>;
  auto& stored_masters = reinterpret_cast<four_floats*>(block.masters)[within];
  auto& stored_first = reinterpret_cast<four_floats*>(shard.exp_avg)[at];
  auto& stored_second = reinterpret_cast<four_floats*>(shard.exp_avg_sq)[at];
  auto& stored_weights = reinterpret_cast<four_weights*>(block.weights)[within];
  const four_floats gradients = reinterpret_cast<const four_floats*>(shard.gradients)[at];
  four_floats masters = stored_masters;
  four_floats first = stored_first;
  four_floats second = stored_second;
  four_weights weights = {};
  if constexpr (Word::count == 2) weights = stored_weights;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    lane master_weight = masters.of[i];
    if constexpr (Word::count == 2) {
      master_weight =
          current_master<lane>(master_weight, Word::get(Word::join(master_weight.value, 0), 0),
                               Word::get(weights.word[i / 2], i % 2));
    }
    lane exp_avg = first.of[i];
    lane exp_avg_sq = second.of[i];
    masters.of[i] = adamw_update<lane>(with, block.weight_decay, gradients.of[i], master_weight,
                                       exp_avg, exp_avg_sq)
                        .value;
    first.of[i] = exp_avg.value;
    second.of[i] = exp_avg_sq.value;
  }
  stored_masters = masters;
  stored_first = first;
  stored_second = second;
  if constexpr (Word::count == 2) {
    stored_weights = {Word::join(masters.of[0], masters.of[1]),
                      Word::join(masters.of[2], masters.of[3])};
  }
}

template <class Engine>
__global__ __launch_bounds__(threads_for_block, blocks_per_sm::adamw_kernel) void adamw_kernel(
    const __grid_constant__ adamw_shard shard) {
  const weight_block block = load_for_warp(shard.blocks + blockIdx.x);
  const adamw_factors with = load_for_warp(&shard.record->factors);
  if (with.skips) return;
  visit_real_word(block.type, [&]<class Word>(Word) { update_four<Word>(shard, block, with); });
}

struct count_fault {
  const fault_record* record;
  step_accumulator* total;

  LOCKSTEP_DEVICE void operator()(std::int64_t /*at*/) const {
    total->sums.faults = record->launch != 0 ? 1 : 0;
  }
};

/// Adds this rank's part to `total`. The kernel that met a fault wrote zeros and went on, so the
/// gradients after one are finite, but wrong.
template <on_cuda Engine>
void add_shard_squares(const call_info& call, Engine& engine, const adamw_shard& shard,
                       step_accumulator* total) {
  for_each_index(call, engine, 1, count_fault{engine.faults.record(), total});
  engine.launch(call, shard_squares_kernel<Engine>,
                ceil_div(shard.block_count, blocks_summed_together), block_threads, shard.gradients,
                shard.block_count, &total->sums.squares);
}

template <on_cuda Engine>
void update_shard(const call_info& call, Engine& engine, const adamw_shard& shard) {
  engine.launch(call, adamw_kernel<Engine>, shard.block_count, threads_for_block, shard);
}

}  // namespace lockstep::detail
