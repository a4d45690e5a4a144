// Sampling's passes (params.hpp) on CUDA. Many blocks share a row in each pass, and one block for
// each row decides between them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/exec/detail/cuda/logits.cuh"
#include "lockstep/exec/detail/cuda/team.cuh"
#include "lockstep/exec/detail/cuda/teams.cuh"
#include "lockstep/rl/detail/log_softmax/cuda.cuh"
#include "lockstep/rl/detail/sample_tokens/row_sampler.hpp"

namespace lockstep::detail {

/// Some of a call's rows.
struct sampling_launch {
  sampling_params params;
  sampling_layout layout;
  token_array logits;
  token_array mask;
  std::byte* memory;
  std::int64_t first_row;
  unsigned blocks;  ///< For each row, in a pass.
};

/// One row of a launch.
class sampled_logits {
 public:
  LOCKSTEP_DEVICE sampled_logits(const sampling_launch& launch, unsigned index)
      : launch_(launch),
        number_(launch.first_row + index),
        run_(vector_of(launch.logits, {whole_row(number_), 0})),
        memory_(launch.layout.at(launch.memory + index * launch.layout.bytes())) {}

  [[nodiscard]] LOCKSTEP_DEVICE std::int64_t number() const { return number_; }
  [[nodiscard]] LOCKSTEP_DEVICE bool is_live() const {
    return launch_.mask.is_live(whole_row(number_), 0);
  }
  [[nodiscard]] LOCKSTEP_DEVICE const sampling_memory& memory() const { return memory_; }

  [[nodiscard]] LOCKSTEP_DEVICE float logit(std::int64_t at) const {
    return read_real(run_.at(at), run_.type);
  }
  template <int Size>
  [[nodiscard]] LOCKSTEP_DEVICE input_tiles<Size, 1> load(std::int64_t tile) const {
    const element_run runs[] = {{run_.data, Size == 4 ? dtype::f32 : run_.type, run_.stride}};
    return {runs, launch_.params.width, tile * real_tile<Size>::elements};
  }

  /// What a pass needs of the row's progress.
  struct outline {
    float max_logit;
    float low;
    float high;
    int is_active;
  };
  [[nodiscard]] LOCKSTEP_DEVICE outline read_outline() const {
    return once_for_warp([&] {
      const row_progress& now = *memory_.progress;
      return outline{now.kept.max_logit, now.low, now.high, now.is_active() ? 1 : 0};
    });
  }

  /// Calls `visit(tile)` for this warp's tiles.
  template <class Visit>
  LOCKSTEP_DEVICE void for_each_tile(const Visit& visit) const {
#pragma unroll 1
    for (unsigned tile = blockIdx.x % launch_.blocks * block_warps + uniform_warp_in_block();
         tile < launch_.layout.tiles; tile += launch_.blocks * block_warps) {
      visit(tile);
    }
  }

 private:
  const sampling_launch& launch_;
  std::int64_t number_;
  element_run run_;
  sampling_memory memory_;
};

LOCKSTEP_DEVICE float warp_sum(float own) {
  return reduce_over_warp(own, [](float a, float b) { return a + b; });
}

template <int Size>
__global__ __launch_bounds__(block_threads, blocks_per_sm::sampling_pass) void summarize_kernel(
    const __grid_constant__ sampling_launch launch) {
  const sampled_logits row(launch, blockIdx.x / launch.blocks);
  if (!row.is_live()) return;
  row.for_each_tile([&](unsigned tile) {
    auto logits = row.load<Size>(tile);
    const float top = warp_max(logits.map(logit_range_formula{}).high[0]);
    const float mass = warp_sum(logits.map(total_formula{{}, launch.params.scale, top}).sum[0]);
    if (lane_index() == 0) row.memory().tiles[tile] = {top, 0, mass, 0};
  });
}

template <int Size>
__global__ __launch_bounds__(block_threads, blocks_per_sm::sampling_pass) void count_depths_kernel(
    const __grid_constant__ sampling_launch launch) {
  __shared__ block_histogram<depth_buckets::most> own;
  const sampled_logits row(launch, blockIdx.x / launch.blocks);
  const sampled_logits::outline now = row.read_outline();
  if (now.is_active == 0) return;
  const depth_formula formula{{}, now.max_logit};
  const depth_buckets& buckets = launch.layout.buckets;
  own.clear(buckets.count());
  row.for_each_tile([&](unsigned tile) {
    auto depths = row.load<Size>(tile);
    depths.map(formula);
#pragma unroll
    for (const float depth : depths.of[0].value) own.count(buckets.bucket_of(depth));
  });
  own.add_to(row.memory().counts, buckets.count());
}

/// One predicated instruction, where nvcc would select and then combine.
LOCKSTEP_DEVICE unsigned with_bit_if(unsigned bits, int place, bool condition) {
  asm("{ .reg .pred p; setp.ne.s32 p, %2, 0; @p or.b32 %0, %0, %1; }"
      : "+r"(bits)
      : "r"(1U << place), "r"(static_cast<int>(condition)));
  return bits;
}

template <int Size>
__global__ __launch_bounds__(block_threads, blocks_per_sm::sampling_pass) void sift_kernel(
    const __grid_constant__ sampling_launch launch) {
  const sampled_logits row(launch, blockIdx.x / launch.blocks);
  const sampled_logits::outline now = row.read_outline();
  if (now.is_active == 0) return;
  const mass_formula above{{{}, launch.params.scale, now.max_logit, now.high, false}};
  row.for_each_tile([&](unsigned tile) {
    tile_summary& summary = row.memory().tiles[tile];
    float mass = 0;
    unsigned found = 0;  // A bit for each of this lane's candidates.
    if (load_for_warp(&summary.max_logit) >= now.low) {
      auto logits = row.load<Size>(tile);
      mass = warp_sum(logits.map(above).sum[0]);
#pragma unroll
      for (int i = 0; i < real_tile<Size>::each; ++i) {
        const float logit = logits.of[0].value[i];
        found = with_bit_if(found, i, logit >= now.low && !(logit > now.high));
      }
    }
    if (lane_index() == 0) {
      summary.clear_masses();
      summary.mass = mass;
    }
    if (found == 0) return;
    // Candidates are few. To index the registers for them would put the tile in local memory.
    std::int64_t slot =
        device_atomic<std::uint32_t>(row.memory().progress->candidates)
            .fetch_add(static_cast<std::uint32_t>(__popc(found)), ::cuda::memory_order_relaxed);
    for (; found != 0 && slot < launch.layout.capacity; found &= found - 1) {
      const int place = real_tile<Size>::place_of(__ffs(static_cast<int>(found)) - 1);
      row.memory().candidates[slot++] = {row.logit(tile * launch.layout.tile + place), tile};
    }
  });
}

/// Writes a tile's kept tokens in order, after those of the earlier tiles. `found` has a bit for
/// each of this lane's.
template <int Size>
LOCKSTEP_DEVICE void write_kept(const sampling_launch& launch, const sampled_logits& row,
                                unsigned tile, unsigned found) {
  constexpr int chunk = real_tile<Size>::chunk_elements;
  unsigned before = 0;
  share_out(warp_team{}, tile, [&](std::int64_t at) { before += row.memory().counts[at]; });
  before = warp_team::sum(before);
  std::int32_t* const listed = launch.params.listed + row.number() * launch.params.room;
#pragma unroll 1
  for (int first = 0; first < real_tile<Size>::each; first += chunk) {
    unsigned own = found & ((1U << chunk) - 1) << first;
    const auto count = static_cast<unsigned>(__popc(own));
    unsigned through = count;  // The count of this lane and the lower ones.
#pragma unroll
    for (int gap = 1; gap < warp_lanes; gap *= 2) {
      const unsigned lower = __shfl_up_sync(all_lanes, through, gap);
      if (lane_index() >= gap) through += lower;
    }
    for (unsigned slot = before + through - count; own != 0; own &= own - 1) {
      listed[slot++] = static_cast<int>(tile) * real_tile<Size>::elements +
                       real_tile<Size>::place_of(__ffs(static_cast<int>(own)) - 1);
    }
    before += from_lane(warp_lanes - 1, through);
  }
}

/// It runs twice: to count each tile's kept tokens, and then to write them.
template <int Size>
__global__ __launch_bounds__(block_threads, blocks_per_sm::sampling_pass) void list_kept_kernel(
    const __grid_constant__ sampling_launch launch, const bool writes) {
  const sampled_logits row(launch, blockIdx.x / launch.blocks);
  sampled_token& result = launch.params.sampled[row.number()];
  const kept_tokens kept = load_for_warp(&result.kept);
  if (kept.end == 0) return;  // The row is masked or broken.
  const bool keeps_all_ties = kept.first == 0 && kept.end == launch.params.width;
  row.for_each_tile([&](unsigned tile) {
    unsigned found = 0;
    if (load_for_warp(&row.memory().tiles[tile].max_logit) >= kept.least) {
      const auto logits = row.load<Size>(tile);
#pragma unroll
      for (int i = 0; i < real_tile<Size>::each; ++i)
        found = with_bit_if(found, i, logits.of[0].value[i] >= kept.least);
    }
    for (unsigned left = keeps_all_ties ? 0 : found; left != 0; left &= left - 1) {
      const int bit = __ffs(static_cast<int>(left)) - 1;
      const std::int64_t token = tile * launch.layout.tile + real_tile<Size>::place_of(bit);
      if (!kept.holds(row.logit(token), token)) found &= ~(1U << bit);
    }
    const unsigned count = warp_team::sum(static_cast<unsigned>(__popc(found)));
    if (writes) {
      if (count > 0 && load_for_warp(&result.kept_count) <= launch.params.room)
        write_kept<Size>(launch, row, tile, found);
    } else if (lane_index() == 0) {
      row.memory().counts[tile] = count;
      if (count > 0)
        device_atomic<std::uint32_t>(result.kept_count)
            .fetch_add(count, ::cuda::memory_order_relaxed);
    }
  });
}

/// The `Row` of a `row_sampler`.
struct deciding_block : sampled_logits, block_team {
  using sampled_logits::sampled_logits;

  static LOCKSTEP_DEVICE auto& scratch() {
    __shared__ sampling_scratch<real_tile<2>::elements> memory;
    return memory;
  }

  template <class Formula>
  LOCKSTEP_DEVICE void map_into(float* output, const Formula& formula, std::int64_t begin,
                                std::int64_t end) const {
    share_out(*this, end - begin, [&](std::int64_t at) {
      tile_totals<Formula> totals;
      formula(cuda_logit<Formula>{{logit(begin + at)}, output[at], totals});
    });
  }
};

/// `Block` makes the body a template, which is compiled only where it is used.
template <class Block>
__global__ __launch_bounds__(row_threads, blocks_per_sm::decide_kernel) void decide_kernel(
    const __grid_constant__ sampling_launch launch, const sampling_step step) {
  const Block row(launch, blockIdx.x);
  if (row.is_live()) {
    row_sampler<Block>(launch.params, launch.layout, row.memory(), row).run(step);
  } else if (threadIdx.x == 0) {
    *row.memory().progress = {};
    launch.params.sampled[row.number()] = {};
  }
}

template <int Size>
struct cuda_sampling_passes {
  const call_info& call;
  cuda_engine& engine;
  sampling_launch launch;
  std::int64_t rows;

  void summarize() const { run(summarize_kernel<Size>); }
  void count() const { run(count_depths_kernel<Size>); }
  void sift() const { run(sift_kernel<Size>); }
  void list() const {
    for (const bool writes : {false, true})
      engine.launch(call, list_kept_kernel<Size>, rows * launch.blocks, block_threads, launch,
                    writes);
  }
  void decide(const sampling_step& step) const {
    engine.launch(call, decide_kernel<deciding_block>, rows, row_threads, launch, step);
  }
  void run(void (*kernel)(sampling_launch)) const {
    engine.launch(call, kernel, rows * launch.blocks, block_threads, launch);
  }
};

template <on_cuda Engine>
void draw_tokens(const call_info& call, Engine& engine, const logits_params& logits,
                 const sampling_params& params) {
  // These bound the workspace. Neither changes a result.
  constexpr std::int64_t most_candidates = 1 << 14;
  constexpr std::int64_t most_bytes = 40 << 20;
  const std::int64_t rows = logits.rows.count;
  if (rows == 0) return;
  visit_tile_size(logits, [&](auto size) {
    constexpr int tile_size = decltype(size)::value;
    const sampling_layout layout(params, real_tile<tile_size>::elements, most_candidates);
    const auto step = std::clamp<std::int64_t>(most_bytes / layout.bytes(), 1, rows);
    workspace_scope scope(call, engine.workspace);
    std::byte* const memory =
        scope.take(std::min(rows * layout.bytes(), std::max(most_bytes, layout.bytes())));
    for (std::int64_t first = 0; first < rows; first += step) {
      const std::int64_t count = std::min(step, rows - first);
      const std::int64_t warps =
          ceil_div(layout.tiles, engine.tiles_per_warp(count * layout.tiles));
      const cuda_sampling_passes<tile_size> passes{
          call,
          engine,
          {params, layout, logits.inputs[0], logits.mask, memory, first,
           static_cast<unsigned>(blocks_for_warps(warps))},
          count};
      params.schedule(passes);
    }
  });
}

}  // namespace lockstep::detail
