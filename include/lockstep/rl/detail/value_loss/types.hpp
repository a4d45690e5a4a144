// The layout of the sums that `value_stats` holds.
#pragma once

#include <cstdint>

#include "lockstep/reduce/detail/moments/power_sums.hpp"
#include "lockstep/rl/detail/stats/types.hpp"

namespace lockstep {

struct value_summary;

namespace detail {

struct value_accumulator {
  using summary_type = value_summary;
  static constexpr const char* name = "value_stats";
  struct {
    count_sums counts;
    exact_sum loss;
    std::int64_t clipped = 0;
    power_sums values;
    power_sums returns;
    power_sums errors;
  } sums;
  struct {
    first_place non_finite;
    float_range values;
    float_range returns;
  } maxima;

  [[nodiscard]] inline value_summary summary() const noexcept;
};

}  // namespace detail
}  // namespace lockstep
