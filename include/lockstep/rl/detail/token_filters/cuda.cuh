// One pass of the quantile's search on CUDA.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cuda/loops.cuh"
#include "lockstep/exec/detail/cuda/team.cuh"
#include "lockstep/rl/detail/token_filters/formula.hpp"

namespace lockstep::detail {

struct cuda_bins_program {
  using accumulator = no_accumulator;
  threshold_search search;
  bin_counts* all;

  template <class Row>
  LOCKSTEP_DEVICE void operator()(Row& row, accumulator& /*sums*/) const {
    __shared__ block_histogram<threshold_search::most_bins> own;
    // In rounds, so that no bin overflows.
    constexpr std::int64_t round = INT32_MAX;
    for (std::int64_t first = 0; first < row.span().length; first += round) {
      own.clear(search.bins());
      share_out(block_team{}, lesser(round, row.span().length - first), [&](std::int64_t at) {
        const std::uint32_t key = key_of(row.input(0, first + at));
        if (row.is_live(first + at) && search.holds(key)) own.count(search.bin_of(key));
      });
      own.add_to(all->sums, search.bins());
    }
  }
};

/// Waits for the device.
template <on_cuda Engine>
bin_counts count_bins(const call_info& call, Engine& engine, const row_params& params,
                      const threshold_search& search) {
  workspace_scope scope(call, engine.workspace);
  auto* const counts = scope.take<bin_counts>(1);
  engine.stream.zero(call, counts, sizeof *counts);
  for_each_row(call, engine, params, cuda_bins_program{search, counts});
  return read_back(call, engine, counts);
}

}  // namespace lockstep::detail
