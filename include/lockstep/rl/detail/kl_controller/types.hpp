// The state of the KL controllers, and the functions that their members forward to.
#pragma once

#include <cstdint>

#include "lockstep/rl/detail/saved_state/types.hpp"

namespace lockstep::detail {

template <state_kind Kind>
struct controller_state {
  static constexpr state_kind kind = Kind;
  double beta;
  double target = 0;
  double horizon = 0;
};

using adaptive_kl_state = controller_state<state_kind::adaptive_kl_controller>;
using fixed_kl_state = controller_state<state_kind::fixed_kl_controller>;

LOCKSTEP_LAZY
adaptive_kl_state start_adaptive_kl(double beta, double target, double horizon, call_site site);
LOCKSTEP_LAZY
fixed_kl_state start_fixed_kl(double beta, call_site site);
LOCKSTEP_LAZY
double update_adaptive_kl(adaptive_kl_state& state, double kl, std::int64_t sequences,
                          call_site site);

}  // namespace lockstep::detail
