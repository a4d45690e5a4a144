// A monotonic clock, for deadlines.
#pragma once

#include <chrono>

#include "lockstep/core/detail/portable.hpp"

namespace lockstep::detail {

/// Seconds on a clock that never jumps. As a double, a deadline can be infinitely far away.
LOCKSTEP_LAZY
double now() noexcept {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// How long a wait may sleep before it looks for dead peers and lets the program interrupt it.
inline constexpr double longest_nap = 0.05;

/// The seconds for which to sleep next, on the way to `deadline`.
LOCKSTEP_LAZY
double nap_until(double deadline) noexcept {
  return held_within(deadline - now(), 0.0, longest_nap);
}

}  // namespace lockstep::detail
