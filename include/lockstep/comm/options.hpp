// How long a communicator waits for other ranks, and what it warns of.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "lockstep/core/scalar.hpp"

namespace lockstep {

/// For `connect`, `connect_over` and the `run` functions. Subgroups inherit them.
struct communicator_options {
  /// Seconds that a call waits for a missing rank. By default `LOCKSTEP_TIMEOUT`, else 600.
  std::optional<real> timeout = {};
  /// Seconds of waiting before the first warning. Each later one comes after twice as long.
  real warn_after = 30;
  /// Receives each warning, on the thread that runs the call. By default they go to standard error.
  std::function<void(std::string_view message)> warning_sink = {};
  /// Called about every 50 ms of a wait. If it throws, the wait ends and the communicator fails.
  std::function<void()> while_waiting = {};
  /// Ranks that use different unnamed `coalesced_plan`s of one layout in a call get a
  /// `collective_mismatch`, in place of a warning.
  flag strict_plan_order = false;
};

}  // namespace lockstep
