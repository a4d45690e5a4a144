// The top-k divergence on CUDA: a warp for each token, with its lanes along the list.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cuda/row_layout.cuh"
#include "lockstep/rl/detail/full_divergence/mixture.cuh"
#include "lockstep/rl/detail/log_softmax/cuda.cuh"
#include "lockstep/rl/detail/top_k_divergence/formula.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
__global__ __launch_bounds__(block_threads) void top_k_divergence_kernel(
    const __grid_constant__ top_k_params params, const offsets_checker offsets) {
  using one_lane::lane;
  offsets.check(params.rows);
  const std::int64_t number = std::int64_t{blockIdx.x} * block_warps + uniform_warp_in_block();
  if (number >= params.rows.tokens) return;
  const token_place place(params.rows, number);
  const std::int64_t width = params.inputs[0].inner;
  const bool is_live = params.mask.is_live(place.row, place.column);
  const float upstream = is_live ? params.upstream_at(place) : 0;
  const auto outcome_at = [&](std::int64_t choice) {
    const bool counts = is_live && !params.is_padding(place, choice);
    const auto read = [&](const token_array& input) {
      return lane(counts ? read_real(vector_of(input, place).at(choice), input.type)
                         : static_cast<float>(-infinity));
    };
    return params.formula.outcome(read(params.inputs[1]), read(params.inputs[0]));
  };
  double3 own{0, 0, 0};
#pragma unroll 1
  for (std::int64_t choice = lane_index(); choice < width; choice += warp_lanes) {
    const outcome_terms<lane> each = outcome_at(choice);
    own = {own.x + each.teacher.value, own.y + each.student.value, own.z + each.value.value};
  }
  const double3 all = reduce_over_warp(
      own, [](double3 a, double3 b) { return double3{a.x + b.x, a.y + b.y, a.z + b.z}; });
  const list_result<lane> found = params.formula.finish<lane>(
      static_cast<float>(all.x), static_cast<float>(all.y), static_cast<float>(all.z));
  __syncwarp();  // The outputs may be the inputs' memory.
#pragma unroll 1
  for (std::int64_t choice = lane_index(); params.output.present && choice < width;
       choice += warp_lanes) {
    const outcome_terms<lane> each = outcome_at(choice);
    *reinterpret_cast<float*>(vector_of(params.output, place).at(choice)) =
        top_k_formula::gradient(each.student, each.slope, found.rest_slope.value, upstream).value;
  }
  if (lane_index() == 0)
    params.result.set_real(place.row, place.column, is_live ? found.value.value : 0);
}

template <on_cuda Engine>
void compute_top_k_divergence(const call_info& call, Engine& engine, const top_k_params& params) {
  engine.launch(call, top_k_divergence_kernel<Engine>, blocks_for_warps(params.rows.tokens),
                block_threads, params, offsets_checker(call, engine, params.rows));
}

}  // namespace lockstep::detail
