// The clocks: one for measuring, and one for deadlines.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "lockstep/core/detail/portable.hpp"

namespace lockstep::detail {

/// Seconds on a clock that never jumps, and that all of a machine's processes share.
LOCKSTEP_LAZY
double steady_seconds() noexcept {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// The tick of the last `now()` in the high half, and the ticks left out so far in the low half.
LOCKSTEP_SHARED inline std::atomic<std::uint64_t> deadline_clock = 0;

/// Seconds for deadlines, which stand still while this process is stopped: a scheduler's suspension
/// is no timeout. Every wait reads it several times a second, so of a longer gap between two
/// readings only a quarter of a second counts. As a double, a deadline can be infinitely far away.
LOCKSTEP_LAZY
[[gnu::noinline]] double now() noexcept {
  constexpr double ticks_a_second = 16;
  constexpr std::uint32_t longest_gap = 4;
  for (std::uint64_t before = deadline_clock.load();;) {
    const double seconds = steady_seconds();
    const auto tick = static_cast<std::uint32_t>(seconds * ticks_a_second);
    const std::uint32_t gap = before == 0 ? 0 : tick - static_cast<std::uint32_t>(before >> 32);
    const std::uint32_t left_out =
        static_cast<std::uint32_t>(before) + (gap > longest_gap ? gap - longest_gap : 0);
    const std::uint64_t after = std::uint64_t{tick} << 32 | left_out;
    if (after == before || deadline_clock.compare_exchange_strong(before, after)) {
      return seconds - left_out / ticks_a_second;
    }
  }
}

/// How long a wait may sleep before it looks for dead peers and lets the program interrupt it.
inline constexpr double max_sleep = 0.05;

/// The seconds for which to sleep next, on the way to `deadline`.
LOCKSTEP_LAZY
double sleep_seconds_until(double deadline) noexcept {
  return clamp_between(deadline - now(), 0.0, max_sleep);
}

}  // namespace lockstep::detail
