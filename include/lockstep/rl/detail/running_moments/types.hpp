// The state of `running_moments`, and the functions that its members forward to.
#pragma once

#include "lockstep/reduce/moments.hpp"
#include "lockstep/rl/detail/saved_state/types.hpp"

namespace lockstep::detail {

struct running_state {
  static constexpr state_kind kind = state_kind::running_moments;
  static constexpr double most_count = 0x1p62;  ///< Saved state with more is refused.
  double count = 0;
  double mean = 0;
  double squared_deviations = 0;
};

LOCKSTEP_LAZY
void add_batch(running_state& state, const moments& batch, call_site site);
LOCKSTEP_LAZY
moments moments_of(const running_state& state) noexcept;
LOCKSTEP_LAZY
double scale_of(const running_state& state) noexcept;

}  // namespace lockstep::detail
