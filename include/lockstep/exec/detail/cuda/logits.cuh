// Formulas over logits (skeletons/logits.hpp) on CUDA: the warps of a token share its tiles.
#pragma once

#include <cstdint>
#include <type_traits>

#include "lockstep/exec/detail/cuda/real_tile.cuh"
#include "lockstep/exec/detail/cuda/row_layout.cuh"
#include "lockstep/exec/detail/skeletons/logits.hpp"

namespace lockstep::detail {

/// Calls `visitor` with the `Size` of the tiles that suit these operands, as an integral constant.
template <class Visitor>
void visit_tile_size(const logits_params& params, const Visitor& visitor) {
  const auto is_wide = [](const token_array& array) {
    return array.present && array.type == dtype::f32;
  };
  if (is_wide(params.inputs[0]) || is_wide(params.inputs[1]) || is_wide(params.output))
    return visitor(std::integral_constant<int, 4>{});
  visitor(std::integral_constant<int, 2>{});
}

/// What a formula gathered over one lane's part of a tile. There are few terms, so floats serve.
template <class Formula>
struct tile_totals {
  float sum[Formula::sums + 1] = {};
  float low[Formula::ranges + 1];
  float high[Formula::ranges + 1];

  LOCKSTEP_DEVICE tile_totals() {
#pragma unroll
    for (int i = 0; i <= Formula::ranges; ++i) {
      low[i] = static_cast<float>(infinity);
      high[i] = static_cast<float>(-infinity);
    }
  }
};

/// One logit of each input.
template <class Formula>
struct cuda_logit {
  using lanes = one_lane::lane;

  [[nodiscard]] LOCKSTEP_DEVICE lanes read(int slot) const { return values[slot]; }
  LOCKSTEP_DEVICE void write(int /*slot*/, lanes x) const { output = x.value; }
  LOCKSTEP_DEVICE void add(int slot, lanes x) const {
    totals.sum[slot] = (totals.sum[slot] + x).value;
  }
  LOCKSTEP_DEVICE void add_product(int slot, lanes x, lanes y) const {
    totals.sum[slot] = fma(x, y, totals.sum[slot]).value;
  }
  /// Ignores NaN.
  LOCKSTEP_DEVICE void range(int slot, lanes x) const {
    totals.low[slot] = ::fminf(totals.low[slot], x.value);
    totals.high[slot] = ::fmaxf(totals.high[slot], x.value);
  }

  float values[logits_params::max_inputs];
  float& output;
  tile_totals<Formula>& totals;
};

/// The same tile of each input. Past the row's ends the logits are -inf.
template <int Size, int Inputs>
struct input_tiles {
  real_tile<Size> of[Inputs];

  LOCKSTEP_DEVICE input_tiles(const element_run (&runs)[Inputs], std::int64_t count,
                              std::int64_t first) {
#pragma unroll
    for (int slot = 0; slot < Inputs; ++slot) of[slot].request(runs[slot], count, first);
#pragma unroll
    for (int slot = 0; slot < Inputs; ++slot) of[slot].receive(runs[slot]);
  }

  /// What the formula writes replaces the first input.
  template <class Formula>
  LOCKSTEP_DEVICE tile_totals<Formula> map(const Formula& formula) {
    tile_totals<Formula> totals;
#pragma unroll
    for (int i = 0; i < real_tile<Size>::each; ++i) {
      formula(
          cuda_logit<Formula>{{of[0].value[i], of[Inputs - 1].value[i]}, of[0].value[i], totals});
    }
    return totals;
  }
};

/// One warp's share of a token: every `warps`-th tile.
template <int Size>
class cuda_logits {
 public:
  LOCKSTEP_DEVICE cuda_logits(const logits_params& params, std::int64_t number, unsigned share,
                              unsigned warps)
      : params_(params),
        place_(params.rows, number),
        share_(share),
        warps_(warps),
        is_live_(params.mask.is_live(place_.row, place_.column)) {
    __syncwarp();  // With one logit a token, the output may be the mask's memory.
  }

  [[nodiscard]] LOCKSTEP_DEVICE const token_address& address() const { return place_; }
  [[nodiscard]] LOCKSTEP_DEVICE std::int64_t number() const { return place_.number; }
  [[nodiscard]] LOCKSTEP_DEVICE std::int64_t width() const { return params_.inputs[0].inner; }

  template <class Formula>
  LOCKSTEP_DEVICE void map(const Formula& formula, std::int64_t begin, std::int64_t end) const {
    constexpr std::int64_t elements = real_tile<Size>::elements;
    const auto run_of = [&](const token_array& array) {
      const element_run whole = vector_of(array, place_);
      return element_run{whole.at(begin), whole.type, whole.stride};
    };
    element_run inputs[Formula::inputs];
#pragma unroll
    for (int slot = 0; slot < Formula::inputs; ++slot) inputs[slot] = run_of(params_.inputs[slot]);
    const element_run output = run_of(params_.output);
#pragma unroll 1
    for (std::int64_t first = share_ * elements - real_tile<Size>::head_of(output);
         first < end - begin; first += warps_ * elements) {
      real_tile<Size> results = {};
      if (is_live_) {
        input_tiles<Size, Formula::inputs> tiles(inputs, end - begin, first);
        tiles.map(formula);
        results = tiles.of[0];
      }
      results.store(output, end - begin, first);
    }
  }
  template <class Formula>
  LOCKSTEP_DEVICE void map(const Formula& formula) const {
    map(formula, 0, width());
  }

 private:
  const logits_params& params_;
  token_place place_;
  unsigned share_;
  unsigned warps_;
  bool is_live_;
};

template <int Size, class Program>
__global__ __launch_bounds__(block_threads, blocks_per_sm::logits_kernel) void logits_kernel(
    const __grid_constant__ logits_params params, const __grid_constant__ Program program,
    const offsets_checker offsets, const unsigned warps) {
  offsets.check(params.rows);
  const std::int64_t warp = std::int64_t{blockIdx.x} * block_warps + uniform_warp_in_block();
  const std::int64_t number = warp / warps;
  if (number >= params.rows.tokens) return;
  cuda_logits<Size> row(params, number, static_cast<unsigned>(warp - number * warps), warps);
  program(row);
}

/// Runs a program whose maps write the output, and gather nothing.
template <class Program>
void for_each_logits(const call_info& call, cuda_engine& engine, const logits_params& params,
                     const Program& program) {
  visit_tile_size(params, [&](auto size) {
    using tile_type = real_tile<decltype(size)::value>;
    const std::int64_t tiles =
        ceil_div(params.inputs[0].inner + tile_type::line_bytes / 2, tile_type::elements);
    const std::int64_t warps = ceil_div(tiles, engine.tiles_per_warp(params.rows.tokens * tiles));
    engine.launch(call, logits_kernel<decltype(size)::value, Program>,
                  blocks_for_warps(params.rows.tokens * warps), block_threads, params, program,
                  offsets_checker(call, engine, params.rows), static_cast<unsigned>(warps));
  });
}

}  // namespace lockstep::detail
