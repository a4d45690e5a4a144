// The deadline of a wait, its warnings, and the `while_waiting` callback.
#pragma once

#include <cstdio>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/comm/options.hpp"
#include "lockstep/core/detail/clock.hpp"
#include "lockstep/core/detail/environment.hpp"
#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/core/detail/scalar_checks.hpp"
#include "lockstep/core/detail/signals.hpp"

namespace lockstep::detail {

/// `communicator_options`, validated and with the defaults filled in.
struct timeouts {
  LOCKSTEP_LAZY
  __attribute__((cold)) timeouts(const call_info& call, const communicator_options& options)
      : timeout(options.timeout
                    ? require_between(call, "timeout", *options.timeout, 1e-3, infinity, seconds)
                    : read_number(call, "LOCKSTEP_TIMEOUT", 1e-3, infinity).value_or(600)),
        warn_after(
            require_between(call, "warn_after", options.warn_after, 1e-3, infinity, seconds)),
        warning_sink(options.warning_sink),
        while_waiting(options.while_waiting),
        strict_plan_order(options.strict_plan_order) {}

  LOCKSTEP_LAZY
  void warn(const std::string& message) const {
    if (warning_sink) return warning_sink(message);
    const sigpipe_ignored guard;
    static_cast<void>(std::fprintf(stderr, "%s\n", message.c_str()));
  }

  static constexpr const char* seconds = "seconds, 0.001 or more";

  double timeout;
  double warn_after;
  std::function<void(std::string_view)> warning_sink;
  std::function<void()> while_waiting;
  bool strict_plan_order;
};

/// One wait, from its construction on.
LOCKSTEP_LAZY
class basic_wait_monitor {
 public:
  /// Says what is awaited, in lines that each start with a line break. Called only for a warning.
  using description = function_ref<std::string()>;

  basic_wait_monitor(const call_info& call, const timeouts& limits) noexcept
      : call_(call), limits_(limits), next_warning_(limits.warn_after) {}

  [[nodiscard]] double waited() const noexcept { return now() - began_; }

  /// Calls `try_finish(seconds)` until it returns true. It should take about that long at most,
  /// which is never past the deadline, and may throw. Once the deadline has passed, each failed try
  /// is followed by `time_out()`, which throws or else makes a later try succeed.
  void run(function_ref<bool(double seconds)> try_finish, function_ref<void()> time_out,
           description describe) {
    for (double next_tick = 0; !try_finish(sleep_seconds_until(began_ + limits_.timeout));) {
      const double seconds = waited();
      if (seconds >= limits_.timeout) time_out();
      if (seconds < next_tick) continue;
      next_tick = seconds + max_sleep / 2;
      tick(seconds, describe);
    }
  }

  /// For a wait with a loop of its own: calls `while_waiting`, and warns when that is due.
  __attribute__((cold)) void tick(double seconds_waited, description describe) {
    if (limits_.while_waiting) {
      // `now()` would take a slow callback for a suspension. Only the callback is slow each time.
      const double left_out = steady_seconds() - now();
      limits_.while_waiting();
      const double gap = steady_seconds() - now() - left_out;
      began_ -= lesser(gap, std::exchange(last_gap_, gap));
    }
    if (seconds_waited < next_warning_) return;
    const std::string message =
        call_
            .make<error>(text("still waiting after ", next_warning_, " s, and will give up at ",
                              limits_.timeout, " s"),
                         describe())
            .what();
    next_warning_ *= 2;
    limits_.warn(message);
  }

 private:
  call_info call_;
  const timeouts& limits_;
  double next_warning_;
  double last_gap_ = 0;
  double began_ = now();
};
using wait_monitor = basic_wait_monitor<>;

}  // namespace lockstep::detail
