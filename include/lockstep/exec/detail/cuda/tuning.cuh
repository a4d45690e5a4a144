// The launch shapes of the CUDA kernels. None of them changes a result's bits.
//
// What fixes the order of a sum, and so the bits, stays beside its kernel: `row_threads`, the sizes
// of tiles, `row_parts::most` and `squares_piece_bytes`.
#pragma once

namespace lockstep::detail {

inline constexpr int warp_lanes = 32;

/// The block of the kernels in which each warp or thread works alone.
inline constexpr int block_warps = 4;
inline constexpr int block_threads = block_warps * warp_lanes;

/// What the host chooses grids by. No GPU has timed these: they follow from each SM's limits.
struct architecture_tuning {
  int capability;  ///< 10 times the major compute capability, plus the minor.
  int threads_per_sm;
  /// More tiles a warp amortise its start. They are given only while the grid would still fill the
  /// GPU `least_waves` times, so that the last wave is a small part of the time.
  int most_tiles_per_warp;
  int least_waves;
};

inline constexpr architecture_tuning architectures[] = {
    {80, 2048, 8, 4},   // A100
    {86, 1536, 8, 4},   // A10, L40S
    {90, 2048, 8, 4},   // H100, H200
    {100, 2048, 8, 4},  // B200
    {120, 1536, 8, 4},  // RTX 5090
};

/// The last row that is not newer than the GPU, or else the first.
constexpr architecture_tuning tuning_for(int capability) noexcept {
  architecture_tuning found = architectures[0];
  for (const architecture_tuning& row : architectures) {
    if (row.capability <= capability) found = row;
  }
  return found;
}

/// The block that merges one accumulator into another.
inline constexpr int merge_threads = 256;

/// The second argument of each kernel's `__launch_bounds__`: how many of its blocks an SM must
/// hold. It is the most at which ptxas spills no register. Left to choose, ptxas would spill.
/// Every architecture has 64K registers an SM, so these serve them all.
namespace blocks_per_sm {

inline constexpr int row_kernel = 2;
inline constexpr int logits_kernel = 4;
inline constexpr int divergence_kernel = 4;
inline constexpr int sampling_pass = 6;
inline constexpr int decide_kernel = 2;
inline constexpr int team_kernel = 4;
inline constexpr int dot_rows_kernel = 4;
inline constexpr int sum_rows_kernel = 4;
inline constexpr int move_kernel = 8;
inline constexpr int pack_kernel = 8;
inline constexpr int gather_kernel = 8;
inline constexpr int clear_table_kernel = 8;
inline constexpr int sum_groups_kernel = 12;
inline constexpr int add_squares_kernel = 10;
inline constexpr int digest_kernel = 8;
inline constexpr int add_gradients_kernel = 10;
inline constexpr int logprobs_kernel = 6;
inline constexpr int plan_from_saved_kernel = 1;
inline constexpr int gradient_stream_kernel = 7;
inline constexpr int groups_kernel = 1;
inline constexpr int shard_squares_kernel = 8;
inline constexpr int adamw_kernel = 4;

}  // namespace blocks_per_sm
}  // namespace lockstep::detail
