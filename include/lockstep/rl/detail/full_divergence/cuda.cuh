// The forward KL and the JSD on CUDA. The full KL's kernels read the logits once. The JSD needs
// both rows' totals before it can mix them, so it reads them again, and so does a gradient.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cuda/loops.cuh"
#include "lockstep/rl/detail/full_divergence/formula.hpp"
#include "lockstep/rl/detail/full_divergence/mixture.cuh"
#include "lockstep/rl/detail/full_kl/cuda.cuh"

namespace lockstep::detail {

struct finish_teacher_first {
  planned_formula<forward_kl_gradient>* plans;  ///< Null without the forward KL's gradient.
  planned_formula<mixture_row>* mixtures;       ///< Null for the forward KL.
  mixture_weights weights;

  [[nodiscard]] LOCKSTEP_DEVICE bool needs_gap() const { return mixtures == nullptr; }

  LOCKSTEP_DEVICE void operator()(const full_kl_params& params, const token_place& place,
                                  bool is_live, const divergence& found) const {
    const double upstream = params.upstream_at(place);
    if (mixtures != nullptr) {
      mixtures[place.number] = {mixture_row::of(found, weights, upstream), is_live ? 1 : 0};
      return;
    }
    if (plans != nullptr)
      plans[place.number] = {forward_kl_gradient::of(found, upstream), is_live ? 1 : 0};
    params.result.set_real(place.row, place.column, is_live ? found.value() : 0);
  }
};

/// A warp for each part, as in `divergence_kernel`. Its sums replace that one's total and gap.
template <int Size>
__global__ __launch_bounds__(block_threads, blocks_per_sm::divergence_kernel) void mixture_kernel(
    const __grid_constant__ divergence_launch params,
    const planned_formula<mixture_row>* mixtures) {
  constexpr std::int64_t elements = real_tile<Size>::elements;
  const unsigned warp = blockIdx.x * block_warps + uniform_warp_in_block();
  if (warp / params.parts >= params.tokens) return;
  const token_place place(params.rows, params.first_token + warp / params.parts);
  if (!params.mask.is_live(place.row, place.column)) return;
  const mixture_formula formula{load_for_warp(&mixtures[place.number].formula.pair)};
  const element_run runs[] = {vector_of(params.inputs[0], place),
                              vector_of(params.inputs[1], place)};
  const std::int64_t width = params.inputs[0].inner;
  double2 own{0, 0};
#pragma unroll 1
  for (std::int64_t first = warp % params.parts * elements; first < width;
       first += params.parts * elements) {
    const auto totals = input_tiles<Size, 2>(runs, width, first).map(formula);
    own.x += totals.sum[mixture_formula::deficit];
    own.y += totals.sum[mixture_formula::gap];
  }
  const double2 all =
      reduce_over_warp(own, [](double2 a, double2 b) { return double2{a.x + b.x, a.y + b.y}; });
  if (lane_index() != 0) return;
  params.sums[warp].total = all.x;
  params.sums[warp].gap = all.y;
}

/// A thread for each token adds its parts, and writes its JSD and the plan of its gradient.
struct finish_mixture {
  divergence_launch params;
  const planned_formula<mixture_row>* mixtures;
  planned_formula<mixture_gradient>* plans;  ///< Null without a gradient.

  LOCKSTEP_DEVICE void operator()(std::int64_t token) const {
    const token_place place(params.rows, params.first_token + token);
    const auto [row, is_live] = mixtures[place.number];
    double deficit = 0;
    double gap = 0;
    for (unsigned part = 0; is_live != 0 && part < params.parts; ++part) {
      deficit += params.sums[token * params.parts + part].total;
      gap += params.sums[token * params.parts + part].gap;
    }
    if (plans != nullptr) plans[place.number] = {row.gradient(gap), is_live};
    params.result.set_real(place.row, place.column, is_live != 0 ? row.value(deficit) : 0);
  }
};

template <on_cuda Engine>
void compute_teacher_first(const call_info& call, Engine& engine,
                           const teacher_first_params& params) {
  const std::int64_t tokens = params.rows.tokens;
  if (tokens == 0) return;
  const std::int64_t planned = params.output.present ? tokens : 0;
  const bool mixes = params.is_mixture;
  workspace_scope scope(call, engine.workspace);
  auto* const forward_plans = scope.take<planned_formula<forward_kl_gradient>>(mixes ? 0 : planned);
  auto* const mixtures = scope.take<planned_formula<mixture_row>>(mixes ? tokens : 0);
  auto* const mixture_plans = scope.take<planned_formula<mixture_gradient>>(mixes ? planned : 0);
  sum_divergences(
      call, engine, params, finish_teacher_first{forward_plans, mixtures, params.weights},
      [&](auto size, const divergence_launch& some) {
        if (!mixes) return;
        engine.launch(call, mixture_kernel<decltype(size)::value>,
                      blocks_for_warps(std::int64_t{some.tokens} * some.parts), block_threads, some,
                      mixtures);
        for_each_index(call, engine, some.tokens, finish_mixture{some, mixtures, mixture_plans});
      });
  map_plans(call, engine, params, forward_plans);
  map_plans(call, engine, params, mixture_plans);
}

}  // namespace lockstep::detail
