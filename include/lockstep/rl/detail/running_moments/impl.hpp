// The definitions of `running_moments`, which merges batches by Chan's parallel update.
#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/core/detail/scalar_checks.hpp"
#include "lockstep/core/scalar.hpp"
#include "lockstep/reduce/detail/moments/power_sums.hpp"
#include "lockstep/rl/detail/running_moments/types.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_DEFINITION
void add_batch(running_state& state, const moments& batch, call_site site) {
  const call_info call{"running_moments", site};
  const auto count = static_cast<double>(require_at_least(call, "count", batch.count, 0));
  const double shift = require_finite(call, "mean", batch.mean) - state.mean;
  const double variance =
      require_between(call, "variance", batch.variance, 0, largest_float * largest_float,
                      "a finite number, 0 or more");
  if (count == 0) return;
  if (state.count + count > running_state::most_count) {
    call.refuse("count", text(batch.count), "keep the count of all batches within 2^62");
  }
  const double share = count / (state.count + count);
  state.squared_deviations += variance * count + shift * shift * state.count * share;
  state.mean += shift * share;
  state.count += count;
}

LOCKSTEP_LAZY_DEFINITION
moments moments_of(const running_state& state) noexcept {
  return moments_from(static_cast<std::int64_t>(state.count), state.mean, state.squared_deviations);
}

LOCKSTEP_LAZY_DEFINITION
double scale_of(const running_state& state) noexcept {
  const double deviation = std::sqrt(moments_of(state).unbiased_variance);
  return deviation < 1e-30 ? 1 : deviation;
}

}  // namespace lockstep::detail
