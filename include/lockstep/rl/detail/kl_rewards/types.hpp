// The layout of the sums that `reward_stats` holds.
#pragma once

#include "lockstep/rl/detail/stats/types.hpp"

namespace lockstep {

struct reward_summary;

namespace detail {

struct reward_accumulator {
  using summary_type = reward_summary;
  static constexpr const char* name = "reward_stats";
  struct {
    count_sums counts;
    exact_sum kl;
    exact_sum row_mean_kl;
    exact_sum score;
  } sums;
  struct {
    first_place non_finite;
  } maxima;

  [[nodiscard]] inline reward_summary summary() const noexcept;
};

}  // namespace detail
}  // namespace lockstep
