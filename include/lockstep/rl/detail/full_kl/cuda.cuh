// The full KL on CUDA, in one read. Each lane sums relative to the largest logits that it has seen,
// and such sums merge across lanes and warps. The gradient reads the logits again.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/exec/detail/cuda/logits.cuh"
#include "lockstep/rl/detail/full_kl/formula.hpp"
#include "lockstep/rl/detail/log_softmax/cuda.cuh"

namespace lockstep::detail {

/// Also finds the least reference logit among the tokens that have a probability.
struct watchful_divergence_formula : divergence_formula {
  static constexpr int ranges = 1;

  template <class Token>
  LOCKSTEP_DEVICE void operator()(const Token& token) const {
    divergence_formula::operator()(token);
    token.range(0, select(shifted_logit(token.read(0), max_logit, scale) != scale.cutoff,
                          token.read(1), static_cast<float>(infinity)));
  }
};

/// The sums of `divergence_formula` over any part of a row.
struct divergence_sums {
  /// The maxima start finite, so that a part that is all -inf gives no NaN.
  float max_logit = static_cast<float>(-largest_float);
  float ref_max_logit = static_cast<float>(-largest_float);
  float least_ref = static_cast<float>(infinity);
  double total = 0;
  double ref_total = 0;
  double gap = 0;

  [[nodiscard]] LOCKSTEP_DEVICE logit_pair pair(const scale_pair& scales) const {
    return {{}, scales, max_logit, ref_max_logit};
  }

  /// Makes the sums relative to maxima that are no lower.
  LOCKSTEP_DEVICE void raise_to(float logit, float ref_logit, const scale_pair& scales) {
    const auto own = term_of(one_lane::lane(max_logit), logit, scales.scale);
    const double moved =
        (double{max_logit} - logit) - (double{ref_max_logit} - ref_logit) * scales.ref_ratio;
    const bool still_counts = own.shifted.value != scales.scale.cutoff;
    // Without a finite logit the total is only the cutoff's weights, and `moved` may be huge.
    gap = still_counts && total > 0.5 ? own.weight.value * (gap + moved * total) : 0;
    least_ref = still_counts ? least_ref : static_cast<float>(infinity);
    total *= own.weight.value;
    ref_total *= term_of(one_lane::lane(ref_max_logit), ref_logit, scales.ref_scale).weight.value;
    max_logit = logit;
    ref_max_logit = ref_logit;
  }

  template <class Formula>
  LOCKSTEP_DEVICE void add(const tile_totals<Formula>& more) {
    total += more.sum[divergence_formula::total];
    ref_total += more.sum[divergence_formula::ref_total];
    gap += more.sum[divergence_formula::gap];
  }

  /// Every lane gets the merge of all lanes' sums.
  LOCKSTEP_DEVICE void merge_over_warp(const scale_pair& scales) {
    raise_to(warp_max(max_logit), warp_max(ref_max_logit), scales);
    least_ref = -warp_max(-least_ref);
    const double3 all = reduce_over_warp(double3{total, ref_total, gap}, [](double3 a, double3 b) {
      return double3{a.x + b.x, a.y + b.y, a.z + b.z};
    });
    total = all.x;
    ref_total = all.y;
    gap = all.z;
  }
};

/// Some of the tokens. Each is split into at most a warp's number of parts, which only the row's
/// length and types decide.
struct divergence_launch : full_kl_params {
  std::int64_t first_token;
  unsigned tokens;
  unsigned parts;
  divergence_sums* sums;  ///< For each part of these tokens.
};

/// A warp for each part, which is every `parts`-th tile of a row.
template <int Size>
__global__
__launch_bounds__(block_threads, blocks_per_sm::divergence_kernel) void divergence_kernel(
    const __grid_constant__ divergence_launch params) {
  constexpr std::int64_t elements = real_tile<Size>::elements;
  const unsigned warp = blockIdx.x * block_warps + uniform_warp_in_block();
  if (warp / params.parts >= params.tokens) return;
  const token_place place(params.rows, params.first_token + warp / params.parts);
  if (!params.mask.is_live(place.row, place.column)) return;
  const element_run runs[] = {vector_of(params.inputs[0], place),
                              vector_of(params.inputs[1], place)};
  const std::int64_t width = params.inputs[0].inner;
  divergence_sums own;
#pragma unroll 1
  for (std::int64_t first = warp % params.parts * elements; first < width;
       first += params.parts * elements) {
    input_tiles<Size, 2> tiles(runs, width, first);
    const auto maxima = tiles.map(both_maxima_formula{});
    own.raise_to(::fmaxf(own.max_logit, maxima.high[0]), ::fmaxf(own.ref_max_logit, maxima.high[1]),
                 params.scales);
    const auto totals = tiles.map(watchful_divergence_formula{{own.pair(params.scales)}});
    own.add(totals);
    own.least_ref = ::fminf(own.least_ref, totals.low[0]);
  }
  own.merge_over_warp(params.scales);
  if (lane_index() == 0) params.sums[warp] = own;
}

/// Sums a row again, slowly, with the maxima of `found`.
LOCKSTEP_DEVICE divergence_sums sum_again(const divergence_launch& params, const token_place& place,
                                          const divergence_sums& found) {
  divergence_sums own{found.max_logit, found.ref_max_logit};
  const divergence_formula formula{own.pair(params.scales)};
#pragma unroll 1
  for (std::int64_t at = lane_index(); at < params.inputs[0].inner; at += warp_lanes) {
    const auto read = [&](const token_array& input) {
      return read_real(vector_of(input, place).at(at), input.type);
    };
    tile_totals<divergence_formula> totals;
    float unused = 0;
    formula(cuda_logit<divergence_formula>{
        {read(params.inputs[0]), read(params.inputs[1])}, unused, totals});
    own.add(totals);
  }
  own.merge_over_warp(params.scales);
  return own;
}

/// A warp for each token merges its parts, and one lane calls `finish(params, place, is_live,
/// the divergence)`. Unless `finish.needs_gap()`, only the totals are exact.
template <class Finish>
__global__
__launch_bounds__(block_threads, blocks_per_sm::divergence_kernel) void finish_divergence_kernel(
    const __grid_constant__ divergence_launch params, const __grid_constant__ Finish finish,
    const offsets_checker offsets) {
  offsets.check(params.rows);
  const unsigned token = blockIdx.x * block_warps + uniform_warp_in_block();
  if (token >= params.tokens) return;
  const token_place place(params.rows, params.first_token + token);
  const bool is_live = params.mask.is_live(place.row, place.column);
  divergence_sums sums;
  if (is_live) {
    if (lane_index() < static_cast<int>(params.parts))
      sums = params.sums[token * params.parts + lane_index()];
    sums.merge_over_warp(params.scales);
    // A lane may have counted a token whose probability is under the cutoff for the whole row. That
    // shows only if the reference bans the token, or nearly.
    if (finish.needs_gap() &&
        (double{sums.ref_max_logit} - sums.least_ref) * params.scales.ref_scale.inverse > 1e15)
      sums = sum_again(params, place, sums);
  }
  __syncwarp();  // The result may be the mask's memory.
  if (lane_index() != 0) return;
  finish(params, place, is_live,
         divergence{sums.pair(params.scales), sums.total, sums.ref_total, sums.gap});
}

/// Sums all tokens, some at a time. After each such launch it calls `more(tile size, the launch)`.
template <on_cuda Engine, class Finish, class More>
void sum_divergences(const call_info& call, Engine& engine, const full_kl_params& params,
                     const Finish& finish, const More& more) {
  constexpr std::int64_t most_sums = 1 << 18;  // Bounds the workspace.
  const std::int64_t tokens = params.rows.tokens;
  workspace_scope scope(call, engine.workspace);
  // The gradient's type must not change the value's bits.
  visit_tile_size({params.rows, {}, params.inputs}, [&](auto size) {
    constexpr int tile_size = decltype(size)::value;
    const std::int64_t tiles = ceil_div(params.inputs[0].inner, real_tile<tile_size>::elements);
    // Several tiles to a part amortise its merge.
    const auto parts = std::clamp<std::int64_t>(ceil_div(tiles, 4), 1, warp_lanes);
    const std::int64_t step = std::min(tokens, most_sums / parts);
    auto* const sums = scope.take<divergence_sums>(std::min(tokens * parts, most_sums));
    for (std::int64_t first = 0; first < tokens; first += step) {
      const std::int64_t count = std::min(step, tokens - first);
      const divergence_launch some{params, first, static_cast<unsigned>(count),
                                   static_cast<unsigned>(parts), sums};
      engine.launch(call, divergence_kernel<tile_size>, blocks_for_warps(count * parts),
                    block_threads, some);
      engine.launch(call, finish_divergence_kernel<Finish>, blocks_for_warps(count), block_threads,
                    some, finish, offsets_checker(call, engine, params.rows));
      more(size, some);
    }
  });
}

/// What an earlier kernel leaves for a token's gradient.
template <class Formula>
struct planned_formula {
  Formula formula;
  std::int32_t is_live;
};

template <class Formula>
struct planned_program {
  const planned_formula<Formula>* plans;

  template <class Row>
  LOCKSTEP_DEVICE void operator()(Row& row) const {
    row.map(load_for_warp(&plans[row.number()].formula));
  }
};

/// Writes the gradient, if there are plans. The mask may have been overwritten by then.
template <class Formula>
void map_plans(const call_info& call, cuda_engine& engine, const logits_params& params,
               planned_formula<Formula>* plans) {
  if (plans == nullptr) return;
  const auto is_live = token_array::over(&plans->is_live, sizeof *plans, params.rows);
  for_each_logits(call, engine, {params.rows, is_live, params.inputs, params.output},
                  planned_program<Formula>{plans});
}

struct finish_full_kl {
  planned_formula<divergence_gradient_formula>* plans;  ///< Null without a gradient.

  static LOCKSTEP_DEVICE bool needs_gap() { return true; }

  LOCKSTEP_DEVICE void operator()(const full_kl_params& params, const token_place& place,
                                  bool is_live, const divergence& found) const {
    if (plans != nullptr)
      plans[place.number] = {found.gradient(params.upstream_at(place)), is_live ? 1 : 0};
    params.result.set_real(place.row, place.column, is_live ? found.value() : 0);
  }
};

template <on_cuda Engine>
void compute_full_kl(const call_info& call, Engine& engine, const full_kl_params& params) {
  const std::int64_t tokens = params.rows.tokens;
  if (tokens == 0) return;
  workspace_scope scope(call, engine.workspace);
  auto* const plans =
      scope.take<planned_formula<divergence_gradient_formula>>(params.output.present ? tokens : 0);
  sum_divergences(call, engine, params, finish_full_kl{plans},
                  [](auto /*size*/, const divergence_launch& /*some*/) {});
  map_plans(call, engine, params, plans);
}

}  // namespace lockstep::detail
