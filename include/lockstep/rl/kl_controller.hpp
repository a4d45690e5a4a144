#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/core/scalar.hpp"

namespace lockstep {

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
      : beta_(detail::require_positive({name, site}, "beta", options.beta)),
        target_(detail::require_positive({name, site}, "target", options.target)),
        horizon_(detail::require_positive({name, site}, "horizon", options.horizon)) {}

  [[nodiscard]] double beta() const noexcept { return beta_; }

  /// beta *= 1 + clamp(kl / target - 1, -0.2, 0.2) * sequences / horizon. Returns the new beta.
  /// Throws `argument_error`, and changes nothing, if `kl` is not finite, or if `sequences` reaches
  /// five horizons, where beta could turn negative.
  double update(real kl, integer sequences, call_site site = call_site::here()) {
    constexpr double largest_error = 0.2;
    const detail::context call{name, site};
    const double error = detail::require_finite(call, "kl", kl) / target_ - 1;
    const std::int64_t count = detail::require_at_least(call, "sequences", sequences, 0);
    const double share = static_cast<double>(count) / horizon_;
    if (share * largest_error >= 1) {
      call.refuse(
          "sequences", detail::text(count),
          detail::text("keep it below five times the horizon of ", horizon_, ", or raise that"));
    }
    beta_ *= 1 + std::clamp(error, -largest_error, largest_error) * share;
    return beta_;
  }

 private:
  static constexpr const char* name = "adaptive_kl_controller";

  double beta_;
  double target_;
  double horizon_;
};

}  // namespace lockstep
