#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/core/scalar.hpp"
#include "lockstep/rl/saved_state.hpp"

namespace lockstep {
namespace detail {

template <state_kind Kind>
struct controller_state {
  static constexpr state_kind kind = Kind;
  double beta;
  double target = 0;
  double horizon = 0;

  [[nodiscard]] state_record::numbers numbers() const noexcept { return {beta, target, horizon}; }
  void assign(const state_record::numbers& saved) noexcept {
    *this = {saved[0], saved[1], saved[2]};
  }
  static bool suits(const state_record::numbers& saved) noexcept {
    const bool is_fixed = Kind == state_kind::fixed_kl_controller;
    return saved[0] >= 0 && saved[0] < infinity && (is_fixed || (saved[1] > 0 && saved[2] > 0));
  }
};

}  // namespace detail

struct adaptive_kl_options {
  real beta;             ///< The starting weight of the KL penalty.
  real target;           ///< The KL to aim at, in the measure that `update` will get.
  real horizon = 10000;  ///< Over this many sequences, beta can change by about a fifth.
};

/// Steers the weight of the KL penalty toward a target KL. Give every rank's controller the same
/// numbers, such as those of `reduce_stats`, and all hold the same beta.
class adaptive_kl_controller {
 public:
  explicit adaptive_kl_controller(const adaptive_kl_options& options,
                                  call_site site = call_site::here())
      : internals_{detail::require_positive({name, site}, "beta", options.beta),
                   detail::require_positive({name, site}, "target", options.target),
                   detail::require_positive({name, site}, "horizon", options.horizon)} {}

  [[nodiscard]] double beta() const noexcept { return internals_.beta; }

  /// beta *= 1 + clamp(kl / target - 1, -0.2, 0.2) * sequences / horizon. Returns the new beta.
  /// Throws `argument_error`, and changes nothing, if `kl` is not finite, or if `sequences` reaches
  /// five horizons, where beta could turn negative.
  double update(real kl, integer sequences, call_site site = call_site::here()) {
    constexpr double largest_error = 0.2;
    const detail::call_info call{name, site};
    const double error = detail::require_finite(call, "kl", kl) / internals_.target - 1;
    const std::int64_t count = detail::require_at_least(call, "sequences", sequences, 0);
    const double share = static_cast<double>(count) / internals_.horizon;
    if (share * largest_error >= 1) {
      call.refuse("sequences", detail::text(count),
                  detail::text("keep it below five times the horizon of ", internals_.horizon,
                               ", or raise that"));
    }
    internals_.beta *= 1 + std::clamp(error, -largest_error, largest_error) * share;
    return internals_.beta;
  }

 private:
  friend struct detail::access;
  static constexpr const char* name = "adaptive_kl_controller";

  detail::controller_state<detail::state_kind::adaptive_kl_controller> internals_;
};

/// The same calls for a weight that never changes, so that one trainer serves both.
class fixed_kl_controller {
 public:
  explicit fixed_kl_controller(real beta, call_site site = call_site::here())
      : internals_{detail::require_non_negative({"fixed_kl_controller", site}, "beta", beta)} {}

  [[nodiscard]] double beta() const noexcept { return internals_.beta; }
  // NOLINTNEXTLINE(*-use-nodiscard): it is called as the adaptive one's is.
  double update(real /*kl*/, integer /*sequences*/,
                call_site /*site*/ = call_site::here()) const noexcept {
    return beta();
  }

 private:
  friend struct detail::access;
  detail::controller_state<detail::state_kind::fixed_kl_controller> internals_;
};

}  // namespace lockstep
