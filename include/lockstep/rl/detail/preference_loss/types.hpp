// The layout of the sums that `preference_stats` holds.
#pragma once

#include <cstdint>

#include "lockstep/rl/detail/stats/types.hpp"

namespace lockstep {

struct preference_summary;

namespace detail {

struct preference_accumulator {
  using summary_type = preference_summary;
  static constexpr const char* name = "preference_stats";
  struct {
    count_sums counts;
    exact_sum loss;
    std::int64_t correct = 0;
    exact_sum chosen;
    exact_sum rejected;
  } sums;
  struct {
    first_place non_finite;
  } maxima;

  [[nodiscard]] inline preference_summary summary() const noexcept;
};

}  // namespace detail
}  // namespace lockstep
