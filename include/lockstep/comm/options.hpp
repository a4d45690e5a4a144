#pragma once

#include <cstdio>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/core/detail/environment.hpp"
#include "lockstep/core/scalar.hpp"

namespace lockstep {

struct communicator_options {
  /// Seconds that a call waits for a missing rank. By default `LOCKSTEP_TIMEOUT`, else 600.
  std::optional<real> timeout = {};
  /// Seconds of waiting before the first warning. Each later one comes after twice as long.
  real warn_after = 30;
  /// Receives each warning, on the waiting rank's thread. By default they go to standard error.
  std::function<void(std::string_view message)> warning_sink = {};
  /// Called about every 50 ms of a wait. If it throws, the wait ends and the communicator fails.
  std::function<void()> while_waiting = {};
};

namespace detail {

/// The options, checked and with the defaults filled in.
struct timeouts {
  timeouts(const call_info& call, const communicator_options& options)
      : timeout(options.timeout
                    ? require_between(call, "timeout", *options.timeout, 1e-3, infinity, seconds)
                    : read_number(call, "LOCKSTEP_TIMEOUT", 1e-3, infinity).value_or(600)),
        warn_after(
            require_between(call, "warn_after", options.warn_after, 1e-3, infinity, seconds)),
        warning_sink(options.warning_sink),
        while_waiting(options.while_waiting) {}

  static constexpr const char* seconds = "seconds, 0.001 or more";

  double timeout;
  double warn_after;
  std::function<void(std::string_view)> warning_sink;
  std::function<void()> while_waiting;
};

/// One wait: it lets the program interrupt, and warns when that is due.
class wait_monitor {
 public:
  wait_monitor(const call_info& call, const timeouts& limits) noexcept
      : call_(call), limits_(limits), next_warning_(limits.warn_after) {}

  /// `describe()` says who is awaited. It is called only for a warning.
  template <class Describe>
  void tick(double waited, const Describe& describe) {
    if (limits_.while_waiting) limits_.while_waiting();
    if (waited < next_warning_) return;
    const std::string message =
        call_
            .make<error>(text("still waiting after ", next_warning_, " s, and will give up at ",
                              limits_.timeout, " s"),
                         describe())
            .what();
    next_warning_ *= 2;
    if (limits_.warning_sink) {
      limits_.warning_sink(message);
    } else {
      static_cast<void>(std::fprintf(stderr, "%s\n", message.c_str()));
    }
  }

 private:
  call_info call_;
  const timeouts& limits_;
  double next_warning_;
};

}  // namespace detail
}  // namespace lockstep
