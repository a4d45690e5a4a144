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
inline constexpr double max_sleep = 0.05;

/// The seconds for which to sleep next, on the way to `deadline`.
LOCKSTEP_LAZY
double sleep_seconds_until(double deadline) noexcept {
  return clamp_between(deadline - now(), 0.0, max_sleep);
}

}  // namespace lockstep::detail
