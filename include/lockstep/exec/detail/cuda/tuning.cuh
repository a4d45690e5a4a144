// The launch shapes of the CUDA kernels. None of them changes a result's bits.
//
// What fixes the order of a sum, and so the bits, stays beside its kernel: `row_threads`, the sizes
// of tiles, `row_parts::most` and `norm_warps`.
#pragma once

namespace lockstep::detail {

inline constexpr int warp_lanes = 32;

/// The block of the kernels in which each warp or thread works alone.
inline constexpr int block_warps = 4;
inline constexpr int block_threads = block_warps * warp_lanes;

/// An SM holds at most this many threads.
inline constexpr int most_threads_per_sm = 2048;

/// The block that merges one accumulator into another.
inline constexpr int merge_threads = 256;

/// The second argument of each kernel's `__launch_bounds__`: how many of its blocks an SM must
/// hold. It is the most at which ptxas spills no register. Left to choose, ptxas would spill.
namespace blocks_per_sm {

inline constexpr int row_kernel = 2;
inline constexpr int logits_kernel = 2;
inline constexpr int move_kernel = 8;
inline constexpr int pack_kernel = 8;
inline constexpr int gather_kernel = 8;
inline constexpr int clear_table_kernel = 8;
inline constexpr int sum_groups_kernel = 6;
inline constexpr int logprobs_kernel = 6;
inline constexpr int plan_from_saved_kernel = 1;
inline constexpr int gradient_stream_kernel = 7;
inline constexpr int groups_kernel = 1;

}  // namespace blocks_per_sm
}  // namespace lockstep::detail
