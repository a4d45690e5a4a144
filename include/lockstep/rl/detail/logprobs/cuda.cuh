// Log-probs and entropy on CUDA. For the backward pass, the same kernel also writes each token's
// gradient coefficients. It reads a row of logits only if it needs their softmax.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "lockstep/embed/detail/indices/cuda.cuh"
#include "lockstep/rl/detail/log_softmax/cuda.cuh"
#include "lockstep/rl/detail/logprobs/formula.hpp"

namespace lockstep::detail {

/// Splits a row into parts, each summed by one warp. The split depends only on the row's length and
/// type, so the bits are the same whether one block takes a row, or several share it to fill the
/// device.
struct row_parts {
  static constexpr int most = 256;

  template <class T>
  static row_parts of(const cuda_engine& engine, const logprobs_params& params) {
    const std::int64_t tiles =
        std::max<std::int64_t>(ceil_div(params.logits.inner, summed_tile<T>::elements), 1);
    const std::int64_t tiles_each = ceil_div(tiles, most);
    const std::int64_t count = ceil_div(tiles, tiles_each);
    const std::int64_t wanted = ceil_div(engine.blocks_to_fill_gpu(), params.tokens.rows.tokens);
    // Equal shares, with a whole number of parts for each warp.
    const std::int64_t rounds = ceil_div(blocks_for_warps(count), wanted);
    return {tiles, tiles_each, static_cast<int>(count),
            static_cast<unsigned>(ceil_div(blocks_for_warps(count), rounds)),
            engine.arrival_counters()};
  }

  std::int64_t tiles;
  std::int64_t tiles_each;
  int count;
  unsigned blocks;                 ///< The blocks that share a row.
  int* arrivals;                   ///< A counter for each row, if blocks share it.
  softmax_sums* shared = nullptr;  ///< `count` partial sums for each row, if blocks share it.
};

/// What the gradient kernel needs for one token.
struct gradient_plan {
  std::int64_t target;  ///< Negative for a row of zeros.
  logits_gradient gradient;
};

struct logprobs_launch : logprobs_params {
  index_checker watch;
  row_parts parts;
  fault_sink non_finite_logits = {};
  gradient_params backward = {};
  gradient_plan* plans = nullptr;  ///< Null without a gradient.
};

/// What a block's first thread reads about its token, for the whole block.
struct token_task {
  std::int64_t target;  ///< Negative if the logits must not be read.
  gradient_inputs inputs;
  bool needs_distribution;
};

LOCKSTEP_DEVICE token_task read_task(const logprobs_launch& params, const token_place& place) {
  const live_index target = params.watch.read(params.tokens, place);
  if (!target) return {-1, {}, false};
  if (params.plans == nullptr) return {target.value, {}, true};
  const gradient_inputs inputs = params.backward.inputs_at(params, place.row, place.column);
  if (!inputs.needs_logits) return {-1, {}, false};
  return {target.value, inputs, inputs.needs_distribution()};
}

LOCKSTEP_DEVICE element_span span_at(const token_array& logits, const token_place& place) {
  return {logits.at(place.row, place.column), logits.inner, logits.inner_stride};
}

/// One thread turns a row's sums into the token's outputs and its gradient plan.
template <class T>
LOCKSTEP_DEVICE void finalize_token(const logprobs_launch& params, const token_place& place,
                                    const token_task& task, const softmax_sums& sums) {
  token_outputs outputs;
  gradient_plan plan = {task.target, {}};
  if (task.target >= 0) {
    plan.target = params.column_of(task.target);
    const float logit =
        plan.target == params.logits.inner
            ? 0.0F
            : float{params.logits.at<T>(place.row,
                                        place.column)[plan.target * params.logits.inner_stride]};
    if (params.partials != nullptr)
      return params.add_partial(place.number, task.target, sums, logit);
    row_distribution found = {};
    if (task.needs_distribution) {
      found = row_distribution::from_sums(sums, params.scale);
      outputs = params.outputs_of(found, logit);
    }
    if (params.plans != nullptr) plan.gradient = task.inputs.gradient(found, params.scale, logit);
  }
  if (params.non_finite_logits.record != nullptr && std::isnan(outputs.logsumexp)) {
    place.report(params.non_finite_logits, params.tokens.rows);
    outputs = {};
  }
  params.write(place.row, place.column, outputs);
  if (params.plans != nullptr) params.plans[place.number] = plan;
}

/// One warp sums a part of a row into `sums[part]`.
template <class T>
LOCKSTEP_DEVICE void sum_part(const logprobs_launch& params, const element_span& row, int part,
                              softmax_sums* sums) {
  const std::int64_t first = part * params.parts.tiles_each;
  for (std::int64_t at = first; at < lesser(first + params.parts.tiles_each, params.parts.tiles);
       ++at) {
    softmax_sums next = summed_tile<T>(row, at * summed_tile<T>::elements).sums(params.scale);
    if (lane_index() != 0) continue;
    if (at > first) next.merge(sums[part], params.scale);
    sums[part] = next;
  }
}

/// Whether this block is the last of its row to finish. If so, it sees the other blocks' sums.
LOCKSTEP_DEVICE bool arrives_last(const row_parts& parts, std::int64_t token) {
  const bool is_last = once_for_warp([&] {
    const device_atomic<int> arrived(parts.arrivals[token]);
    if (arrived.fetch_add(1, ::cuda::memory_order_acq_rel) + 1U < parts.blocks) return false;
    arrived.store(0, ::cuda::memory_order_relaxed);
    return true;
  });
  __syncwarp();
  return is_last;
}

template <class T>
__global__ __launch_bounds__(block_threads, blocks_per_sm::logprobs_kernel) void logprobs_kernel(
    const __grid_constant__ logprobs_launch params) {
  __shared__ token_task task;
  __shared__ cub::Uninitialized<softmax_sums[row_parts::most]> own_parts;
  const row_parts& parts = params.parts;
  params.watch.check_offsets(params.tokens);
  const token_place place(params.tokens.rows, blockIdx.x / parts.blocks);
  const auto share = static_cast<int>(blockIdx.x % parts.blocks);
  if (threadIdx.x == 0) task = read_task(params, place);
  __syncthreads();

  softmax_sums whole;
  if (task.needs_distribution) {
    softmax_sums* const sums =
        parts.blocks == 1 ? own_parts.Alias() : parts.shared + place.number * parts.count;
    const element_span row = span_at(params.logits, place);
    for (int part = share * block_warps + warp_in_block(); part < parts.count;
         part += static_cast<int>(parts.blocks) * block_warps) {
      sum_part<T>(params, row, part, sums);
    }
    __syncthreads();
    if (warp_in_block() != 0 || (parts.blocks > 1 && !arrives_last(parts, place.number))) return;
    whole = merge_parts(sums, parts.count, params.scale);
  } else if (share != 0) {
    return;
  }
  if (threadIdx.x == 0) finalize_token<T>(params, place, task, whole);
}

template <class T>
logprobs_launch plan_launch(const call_info& call, cuda_engine& engine, workspace_scope& scope,
                            const logprobs_params& params, const gradient_params* backward) {
  const std::int64_t tokens = params.tokens.rows.tokens;
  logprobs_launch planned{params, index_checker(call, engine, params.tokens.rows, params.limit),
                          row_parts::of<T>(engine, params)};
  // Room for shared parts even if this call has none, so that a smaller batch needs no more.
  const std::int64_t part_bytes = std::min(tokens, engine.blocks_to_fill_gpu()) *
                                  planned.parts.count * std::int64_t{sizeof(softmax_sums)};
  const std::int64_t plan_bytes =
      backward == nullptr ? 0 : tokens * std::int64_t{sizeof(gradient_plan)};
  std::byte* const memory = scope.take(part_bytes + plan_bytes);
  planned.parts.shared = reinterpret_cast<softmax_sums*>(memory);
  if (backward == nullptr) return planned;
  planned.backward = *backward;
  planned.plans = reinterpret_cast<gradient_plan*>(memory + part_bytes);
  return planned;
}

template <class T>
void compute_logprobs(const call_info& call, cuda_engine& engine, const logprobs_params& params,
                      bool refuse_non_finite) {
  if (params.tokens.rows.tokens == 0) return;
  workspace_scope scope(call, engine.workspace);
  logprobs_launch planned = plan_launch<T>(call, engine, scope, params, nullptr);
  if (refuse_non_finite) {
    planned.non_finite_logits = engine.faults.sink(
        call, fault_stage::values,
        [](const call_info& at, const fault_source&, const fault_details& facts) {
          refuse_non_finite_logits(at, facts.row, facts.column);
        });
  }
  engine.launch(call, logprobs_kernel<T>, params.tokens.rows.tokens * planned.parts.blocks,
                block_threads, planned);
  engine.conclude(call);
}

}  // namespace lockstep::detail
