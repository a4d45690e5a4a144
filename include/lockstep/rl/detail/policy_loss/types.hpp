// The layout of the sums that `policy_stats` holds.
#pragma once

#include <cstdint>

#include "lockstep/rl/detail/stats/types.hpp"

namespace lockstep {

struct policy_summary;

namespace detail {

struct policy_accumulator {
  using summary_type = policy_summary;
  static constexpr const char* name = "policy_stats";
  struct {
    count_sums counts;
    exact_sum loss;
    std::int64_t clipped_low = 0;
    std::int64_t clipped_high = 0;
    std::int64_t clipped_dual = 0;
    std::int64_t rows_clipped_low = 0;
    std::int64_t rows_clipped_high = 0;
    std::int64_t clipped_cispo = 0;
    exact_sum log_ratio;
    exact_sum log_ratio_squared;
    exact_sum excess;
    exact_sum ratio;
    exact_sum kl;
    exact_sum entropy;
  } sums;
  struct {
    first_place non_finite;
    float_range ratio;
  } maxima;

  [[nodiscard]] inline policy_summary summary() const noexcept;
};

}  // namespace detail
}  // namespace lockstep
