// The checks and the update rule of the KL controllers.
#pragma once

#include <cstdint>
#include <limits>

#include "lockstep/core/detail/scalar_checks.hpp"
#include "lockstep/core/scalar.hpp"
#include "lockstep/rl/detail/kl_controller/types.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_DEFINITION
adaptive_kl_state start_adaptive_kl(double beta, double target, double horizon, call_site site) {
  const call_info call{"adaptive_kl_controller", site};
  return {require_positive(call, "beta", beta), require_positive(call, "target", target),
          require_positive(call, "horizon", horizon)};
}

LOCKSTEP_LAZY_DEFINITION
fixed_kl_state start_fixed_kl(double beta, call_site site) {
  return {require_non_negative({"fixed_kl_controller", site}, "beta", beta)};
}

LOCKSTEP_LAZY_DEFINITION
double update_adaptive_kl(adaptive_kl_state& state, double kl, std::int64_t sequences,
                          call_site site) {
  constexpr double largest_error = 0.2;
  const call_info call{"adaptive_kl_controller", site};
  const double error = require_finite(call, "kl", kl) / state.target - 1;
  const std::int64_t count = require_at_least(call, "sequences", sequences, 0);
  const double share = static_cast<double>(count) / state.horizon;
  if (share * largest_error >= 1) {
    call.refuse("sequences", text(count),
                text("keep it below five times the horizon of ", state.horizon, ", or raise that"));
  }
  const double beta =
      state.beta * (1 + clamp_between(error, -largest_error, largest_error) * share);
  if (beta > largest_float && beta > state.beta) {
    call.refuse("kl", text(kl, ", which would take beta past float's range, to ", beta),
                text("check that the target of ", state.target, " is in the same measure"));
  }
  state.beta = greater(beta, std::numeric_limits<double>::min());  // From 0 it could never rise.
  return state.beta;
}

}  // namespace lockstep::detail
