// The gradient of log-probs on CUDA. One kernel writes each token's coefficients (its plan), and a
// second streams over the logits.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/rl/detail/logprobs/cuda.cuh"

namespace lockstep::detail {

/// Writes the plans from saved results, with a thread for each token and one warp to a block. If a
/// saved log-sum-exp has too few digits, the warp sums that token's row again.
template <class T>
__global__
__launch_bounds__(warp_lanes, blocks_per_sm::plan_from_saved_kernel) void plan_from_saved_kernel(
    const __grid_constant__ logprobs_launch params) {
  __shared__ cub::Uninitialized<softmax_sums[row_parts::most]> parts;
  params.watch.check_offsets(params.tokens);
  const std::int64_t first = std::int64_t{blockIdx.x} * warp_lanes;
  const token_place place(params.tokens.rows, first + lane_index());
  const bool exists = place.number < params.tokens.rows.tokens;
  const token_task task = exists ? read_task(params, place) : token_task{};
  softmax_sums own;
  for (unsigned left = __ballot_sync(all_lanes, task.needs_distribution); left != 0;
       left &= left - 1) {
    const int owner = __ffs(static_cast<int>(left)) - 1;
    const element_span row = span_at(params.logits, {params.tokens.rows, first + owner});
    for (int part = 0; part < params.parts.count; ++part)
      sum_part<T>(params, row, part, parts.Alias());
    __syncwarp();
    const softmax_sums whole = merge_parts(parts.Alias(), params.parts.count, params.scale);
    if (lane_index() == owner) own = whole;
    __syncwarp();
  }
  if (exists) finalize_token<T>(params, place, task, own);
}

/// The tiles of a gradient's rows, which start on the 128-byte lines that they write.
struct gradient_tiles {
  static constexpr unsigned line_bytes = 128;

  row_layout rows;
  token_array logits;
  token_array grad;
  const gradient_plan* plans;
  std::int64_t tiles_each;  ///< The tiles of each warp.
  std::int64_t warps;       ///< The warps of each row.
};

template <class T>
__global__
__launch_bounds__(block_threads, blocks_per_sm::gradient_stream_kernel) void gradient_stream_kernel(
    const __grid_constant__ gradient_tiles params) {
  constexpr int elements = gradient_tile<T>::elements;
  const std::int64_t token = warp_in_grid() / params.warps;
  if (token >= params.rows.tokens) return;
  const gradient_plan plan = load_for_warp(params.plans + token);
  const token_place place(params.rows, token);
  const element_span from = span_at(params.logits, place);
  const element_span to = span_at(params.grad, place);
  const std::int64_t begin = warp_in_grid() % params.warps * params.tiles_each * elements -
                             gradient_tile<T>::head_of(to, gradient_tiles::line_bytes);
  const std::int64_t end = lesser(begin + params.tiles_each * elements, to.count);
  for (std::int64_t first = begin; first < end; first += elements) {
    if (plan.target < 0) {
      tile<sizeof(T)>{}.store(to, first);
    } else {
      gradient_tile<T>(from, first).store_gradient(to, first, plan.gradient);
    }
  }
  __syncwarp();
  if (lane_index() == 0 && plan.target >= greater<std::int64_t>(begin, 0) && plan.target < end) {
    reinterpret_cast<T*>(to.data)[plan.target * to.stride] = plan.gradient.at_target();
  }
}

template <class T>
void compute_logits_grad(const call_info& call, cuda_engine& engine, const logprobs_params& params,
                         const gradient_params& backward) {
  const std::int64_t tokens = params.tokens.rows.tokens;
  if (tokens == 0) return;
  workspace_scope scope(call, engine.workspace);
  const logprobs_launch planned = plan_launch<T>(call, engine, scope, params, &backward);
  if (backward.saved_logsumexp.present) {
    engine.launch(call, plan_from_saved_kernel<T>, ceil_div(tokens, warp_lanes), warp_lanes,
                  planned);
  } else {
    engine.launch(call, logprobs_kernel<T>, tokens * planned.parts.blocks, block_threads, planned);
  }

  constexpr std::int64_t longest_head = gradient_tiles::line_bytes / sizeof(T) - 1;
  const std::int64_t tiles =
      ceil_div(params.logits.inner + longest_head, gradient_tile<T>::elements);
  // More tiles a warp amortise the load of the plan, but only while there are warps to spare.
  const std::int64_t spare = tokens * tiles / (4 * block_warps * engine.blocks_to_fill_gpu());
  const std::int64_t tiles_each = std::clamp<std::int64_t>(spare, 1, 8);
  const gradient_tiles streamed{params.tokens.rows, params.logits, backward.grad,
                                planned.plans,      tiles_each,    ceil_div(tiles, tiles_each)};
  engine.launch(call, gradient_stream_kernel<T>, blocks_for_warps(tokens * streamed.warps),
                block_threads, streamed);
  engine.conclude(call);
}

}  // namespace lockstep::detail
