// Settling each token on CUDA: its scores, and if a gradient is wanted, the plan for that. Its
// logits are read only if their distribution is needed.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/embed/detail/indices/cuda.cuh"
#include "lockstep/rl/detail/log_softmax/cuda.cuh"
#include "lockstep/rl/detail/logprobs/formula.hpp"

namespace lockstep::detail {

/// A row as parts that warps sum alone. The parts depend only on the row's length and type, so it
/// changes no bit whether one block takes them all, or several share them to fill the device.
struct row_parts {
  static constexpr int most = 256;

  template <class T>
  static row_parts of(const cuda_engine& engine, const logprobs_params& params) {
    const std::int64_t tiles =
        std::max<std::int64_t>(ceil_div(params.logits.inner, summed_tile<T>::elements), 1);
    const std::int64_t tiles_each = ceil_div(tiles, most);
    const std::int64_t count = ceil_div(tiles, tiles_each);
    const std::int64_t wanted = ceil_div(engine.filling_blocks(), params.tokens.rows.tokens);
    // Equal shares, with a whole number of parts for each warp.
    const std::int64_t rounds = ceil_div(blocks_for_warps(count), wanted);
    return {tiles, tiles_each, static_cast<int>(count),
            static_cast<unsigned>(ceil_div(blocks_for_warps(count), rounds)), engine.tickets()};
  }

  std::int64_t tiles;
  std::int64_t tiles_each;
  int count;
  unsigned blocks;                 ///< For each row.
  int* arrivals;                   ///< For each row, if blocks share it.
  softmax_sums* shared = nullptr;  ///< Likewise `count` parts.
};

struct gradient_plan {
  std::int64_t target;  ///< Negative for a row of zeros.
  logits_gradient gradient;
};

struct scoring_params : logprobs_params {
  index_watch watch;
  row_parts parts;
  fault_sink broken_logits = {};
  gradient_params more = {};
  gradient_plan* plans = nullptr;  ///< Null without a gradient.
};

/// What a block's first thread finds out about its token.
struct token_order {
  std::int64_t target;  ///< Negative if the logits must stay unread.
  gradient_inputs inputs;
  bool needs_distribution;
};

LOCKSTEP_DEVICE token_order read_order(const scoring_params& params, const token_place& place) {
  const live_index target = params.watch.read(params.tokens, place);
  if (!target) return {-1, {}, false};
  if (params.plans == nullptr) return {target.value, {}, true};
  const gradient_inputs inputs = params.more.inputs_at(params, place.row, place.column);
  if (!inputs.needs_logits) return {-1, {}, false};
  return {target.value, inputs, inputs.needs_distribution()};
}

LOCKSTEP_DEVICE element_span span_at(const token_array& logits, const token_place& place) {
  return {logits.at(place.row, place.column), logits.inner, logits.inner_stride};
}

template <class T>
LOCKSTEP_DEVICE void settle(const scoring_params& params, const token_place& place,
                            const token_order& order, const softmax_sums& sums) {
  token_scores scores;
  gradient_plan plan = {order.target, {}};
  if (order.target >= 0) {
    plan.target = params.column_of(order.target);
    const float logit =
        plan.target == params.logits.inner
            ? 0.0F
            : float{params.logits.at<T>(place.row,
                                        place.column)[plan.target * params.logits.inner_stride]};
    if (params.vocab_parts != nullptr)
      return params.add_part(place.number, order.target, sums, logit);
    row_distribution found = {};
    if (order.needs_distribution) {
      found = row_distribution::from_sums(sums, params.scale);
      scores = params.scores_of(found, logit);
    }
    if (params.plans != nullptr) plan.gradient = order.inputs.gradient(found, params.scale, logit);
  }
  if (params.broken_logits.record != nullptr && std::isnan(scores.logsumexp)) {
    place.report(params.broken_logits, params.tokens.rows);
    scores = {};
  }
  params.write(place.row, place.column, scores);
  if (params.plans != nullptr) params.plans[place.number] = plan;
}

/// A warp writes `sums[part]`.
template <class T>
LOCKSTEP_DEVICE void sum_part(const scoring_params& params, const element_span& row, int part,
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

/// Whether this block is the last of its row to arrive. If so, it sees the others' parts.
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
__global__ __launch_bounds__(block_threads,
                             6) void score_kernel(const __grid_constant__ scoring_params params) {
  __shared__ token_order order;
  __shared__ cub::Uninitialized<softmax_sums[row_parts::most]> own_parts;
  const row_parts& parts = params.parts;
  params.watch.check_offsets(params.tokens);
  const token_place place(params.tokens.rows, blockIdx.x / parts.blocks);
  const auto share = static_cast<int>(blockIdx.x % parts.blocks);
  if (threadIdx.x == 0) order = read_order(params, place);
  __syncthreads();

  softmax_sums whole;
  if (order.needs_distribution) {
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
  if (threadIdx.x == 0) settle<T>(params, place, order, whole);
}

template <class T>
scoring_params plan_scoring(const call_info& call, cuda_engine& engine,
                            const logprobs_params& params, const gradient_params* more) {
  const std::int64_t tokens = params.tokens.rows.tokens;
  scoring_params planned{params, index_watch(call, engine, params.tokens.rows, params.limit),
                         row_parts::of<T>(engine, params)};
  // Room for shared parts even if this call has none, so that a smaller batch needs no more.
  const std::int64_t part_bytes = std::min(tokens, engine.filling_blocks()) * planned.parts.count *
                                  std::int64_t{sizeof(softmax_sums)};
  const std::int64_t plan_bytes =
      more == nullptr ? 0 : tokens * std::int64_t{sizeof(gradient_plan)};
  std::byte* const memory = engine.scratch.reserve(call, part_bytes + plan_bytes);
  planned.parts.shared = reinterpret_cast<softmax_sums*>(memory);
  if (more == nullptr) return planned;
  planned.more = *more;
  planned.plans = reinterpret_cast<gradient_plan*>(memory + part_bytes);
  return planned;
}

template <class T>
void score_tokens(const call_info& call, cuda_engine& engine, const logprobs_params& params,
                  bool refuse_non_finite) {
  if (params.tokens.rows.tokens == 0) return;
  scoring_params planned = plan_scoring<T>(call, engine, params, nullptr);
  if (refuse_non_finite) {
    planned.broken_logits =
        engine.faults.sink(call, fault_stage::values,
                           [](const call_info& at, const fault_source&, const fault_facts& facts) {
                             refuse_broken_logits(at, facts.row, facts.column);
                           });
  }
  engine.launch(call, score_kernel<T>, params.tokens.rows.tokens * planned.parts.blocks,
                block_threads, planned);
  engine.conclude(call);
}

}  // namespace lockstep::detail
