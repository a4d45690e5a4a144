// The CPU's two passes of AdamW: the norm and the update.
#pragma once

#include <cstdint>
#include <new>
#include <type_traits>

#include "lockstep/core/detail/visit_dtype.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/exec/detail/cpu/simd/dispatch.hpp"
#include "lockstep/train/detail/adamw/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

struct block_squares_kernel {
  template <class V>
  static LOCKSTEP_INLINE float run(const float* block, float scale) {
    static_assert(sums_for_block == 8 * lane_count);
    V sums[] = {0.0F, 0.0F, 0.0F, 0.0F, 0.0F, 0.0F, 0.0F, 0.0F};
    const float* at = block;
    const auto add_next = [&](V& sum) LOCKSTEP_INLINE_LAMBDA {
      prefetch(at, 4096);
      const V value = V::load(at) * scale;
      sum = fma(value, value, sum);
      at += lane_count;
    };
    while (at < block + block_elements) {  // Unrolled by hand, to keep the sums in registers.
      add_next(sums[0]), add_next(sums[1]), add_next(sums[2]), add_next(sums[3]);
      add_next(sums[4]), add_next(sums[5]), add_next(sums[6]), add_next(sums[7]);
    }
    return fold_lanes<across::sum>(((sums[0] + sums[4]) + (sums[2] + sums[6])) +
                                   ((sums[1] + sums[5]) + (sums[3] + sums[7])));
  }
};

struct adamw_block_kernel {
  template <class V, class T>
  static LOCKSTEP_INLINE void run(const adamw_shard& shard, std::int64_t index, T* weights) {
    constexpr std::int64_t ahead = 384;  // Elements. Prefetching saves a tenth of the time.
    const adamw_factors with = shard.record->factors;
    const weight_block block = shard.blocks[index];
    const float* const gradients = shard.gradients + index * block_elements;
    float* const exp_avg = shard.exp_avg + index * block_elements;
    float* const exp_avg_sq = shard.exp_avg_sq + index * block_elements;
    for (std::int64_t at = 0; at < block_elements; at += lane_count) {
      prefetch<1>(gradients + at, 4 * ahead);
      prefetch<1>(exp_avg + at, 4 * ahead);
      prefetch<1>(exp_avg_sq + at, 4 * ahead);
      prefetch<1>(block.masters + at, 4 * ahead);
      V master_weight = V::load(block.masters + at);
      if constexpr (!std::is_same_v<T, float>) {
        prefetch<1>(weights + at, 2 * ahead);
        T rounded[lane_count];
        master_weight.store(rounded);
        master_weight = current_master(master_weight, V::load(rounded), V::load(weights + at));
      }
      V first = V::load(exp_avg + at);
      V second = V::load(exp_avg_sq + at);
      master_weight = adamw_update(with, block.weight_decay, V::load(gradients + at), master_weight,
                                   first, second);
      first.store(exp_avg + at);
      second.store(exp_avg_sq + at);
      master_weight.store(block.masters + at);
      if constexpr (!std::is_same_v<T, float>) master_weight.store(weights + at);
    }
  }
};

/// Adds this rank's part to `total`.
template <on_cpu Engine>
void add_shard_squares(const call_info& call, Engine& engine, const adamw_shard& shard,
                       step_accumulator* total) {
  const int workers =
      engine.workers_for(shard.block_count, 100 * static_cast<double>(shard.block_count));
  const worker_buffers sums(call, engine.workspace, workers, sizeof(exact_sum));
  for (int worker = 0; worker < workers; ++worker) new (sums.of(worker)) exact_sum;
  engine.parallel_for(shard.block_count, workers,
                      [&](std::int64_t at, std::int64_t end, int worker) {
                        for (; at < end; ++at) {
                          sums.of<exact_sum>(worker)->add(squares_of_block([&](float scale) {
                            return run_kernel<block_squares_kernel>(
                                engine.level(), shard.gradients + at * block_elements, scale);
                          }));
                        }
                      });
  for (int worker = 0; worker < workers; ++worker)
    total->sums.squares.merge(*sums.of<exact_sum>(worker));
}

template <on_cpu Engine>
void update_shard(const call_info& /*call*/, Engine& engine, const adamw_shard& shard) {
  if (shard.record->factors.skips) return;
  const int workers =
      engine.workers_for(shard.block_count, 600 * static_cast<double>(shard.block_count));
  engine.parallel_for(shard.block_count, workers, [&](std::int64_t at, std::int64_t end, int) {
    for (; at < end; ++at) {
      visit_real(shard.blocks[at].type, [&]<class T>(T) {
        run_kernel<adamw_block_kernel>(engine.level(), shard, at,
                                       reinterpret_cast<T*>(shard.blocks[at].weights));
      });
    }
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
