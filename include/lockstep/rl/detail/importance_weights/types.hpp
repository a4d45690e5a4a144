// The layout of the sums that `importance_stats` holds.
#pragma once

#include <cstdint>

#include "lockstep/rl/detail/stats/types.hpp"

namespace lockstep {

struct importance_summary;

namespace detail {

struct importance_accumulator {
  using summary_type = importance_summary;
  static constexpr const char* name = "importance_stats";
  struct {
    count_sums counts;
    exact_sum gap;
    exact_sum weight;
    exact_sum square;
    std::int64_t outside = 0;
  } sums;
  struct {
    first_place non_finite;
    float_range gap;
  } maxima;

  [[nodiscard]] inline importance_summary summary() const noexcept;
};

}  // namespace detail
}  // namespace lockstep
