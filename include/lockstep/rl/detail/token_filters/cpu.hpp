// One pass of the quantile's search on the CPU.
#pragma once

#include "lockstep/exec/detail/cpu/places.hpp"
#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/rl/detail/token_filters/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

struct cpu_bins_program {
  using accumulator = bin_counts;
  threshold_search search;

  template <class Row>
  void operator()(Row& row, accumulator& all) const noexcept {
    run_kernel<places_between_kernel<true>>(
        row.level(), row.dense(), search.low(), search.high(),
        [own = search, counts = &all.sums[0]](std::int64_t, float value) {
          if (const std::uint32_t key = key_of(value); own.holds(key)) ++counts[own.bin_of(key)];
        });
  }
};

template <on_cpu Engine>
bin_counts count_bins(const call_info& call, Engine& engine, const row_params& params,
                      const threshold_search& search) {
  bin_counts counts;
  for_each_row(call, engine, params, cpu_bins_program{search},
               {&counts, layout_of_accumulator<bin_counts>()});
  return counts;
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
