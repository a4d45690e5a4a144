// Generalised advantage estimation on CUDA, as a scan from each row's end.
//
// Each step carries C = gamma * (V + lambda * A) to the one before it, whose A is r - V + C. So
// each step is an affine map of C, and the composition of maps is associative.
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>

#include "lockstep/exec/detail/cuda/rows.cuh"
#include "lockstep/rl/detail/gae/params.hpp"

namespace lockstep::detail {

struct affine_map {
  double factor;
  double addend;

  [[nodiscard]] LOCKSTEP_DEVICE double operator()(double x) const { return factor * x + addend; }
};

struct gae_scan_program {
  using accumulator = no_accumulator;
  gae_settings settings;

  template <class Row>
  LOCKSTEP_DEVICE void operator()(Row& row, accumulator& /*sums*/) const {
    using scan = cub::BlockScan<affine_map, row_threads, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ typename scan::TempStorage storage;
    const auto compose = [](const affine_map& first, const affine_map& second) {
      return affine_map{second.factor * first.factor, second(first.addend)};
    };
    const double decay = settings.gamma * settings.lambda_of(row.place());
    const double baseline = settings.baselines.real_at(row.place(), 0);
    double carry = settings.carry_into(row.place(), row.pieces());
    for (std::int64_t end = row.span().length; end > 0; end -= row_threads) {
      const std::int64_t at = end - 1 - threadIdx.x;
      const bool live = at >= 0 && row.is_live(at);
      const double reward = live ? row.input(0, at) : 0;
      const double value = live ? row.input(1, at) : 0;
      const affine_map own =
          live || (at >= 0 && !settings.skips_holes)
              ? affine_map{decay, settings.gamma * value + decay * (reward - value)}
              : affine_map{1, 0};
      affine_map later = {};
      affine_map whole = {};
      scan(storage).ExclusiveScan(own, later, affine_map{0, carry}, compose, whole);
      carry = whole(carry);
      if (live) {
        row_totals<token_formula> nothing;
        row.token(at, nothing)
            .write(0, static_cast<float>(reward - value + later.addend - baseline));
        row.token(at, nothing).write(1, static_cast<float>(reward + later.addend));
      }
      __syncthreads();
    }
    if (!row.pieces().is_last_round()) record_piece(row, {carry});
  }
};

template <on_cuda Engine>
void estimate_advantages(const call_info& call, Engine& engine, const row_params& params,
                         const gae_settings& settings) {
  for_each_row(call, engine, params, gae_scan_program{settings});
}

}  // namespace lockstep::detail
