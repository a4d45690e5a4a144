// Controllers of beta, the weight of the KL penalty.
#pragma once

#include "lockstep/core/error.hpp"
#include "lockstep/core/scalar.hpp"
#include "lockstep/rl/detail/kl_controller/types.hpp"
#include "lockstep/rl/saved_state.hpp"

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
  /// Throws `argument_error` unless each option is finite and above 0.
  explicit adaptive_kl_controller(const adaptive_kl_options& options,
                                  call_site site = call_site::here())
      : internals_(detail::start_adaptive_kl(options.beta, options.target, options.horizon, site)) {
  }

  [[nodiscard]] double beta() const noexcept { return internals_.beta; }

  /// beta *= 1 + clamp(kl / target - 1, -0.2, 0.2) * sequences / horizon. Returns the new beta.
  /// Throws `argument_error`, and changes nothing, if `kl` is not finite, if beta would pass
  /// float's range, or if `sequences` reaches five horizons, where beta could turn negative.
  double update(real kl, integer sequences, call_site site = call_site::here()) {
    return detail::update_adaptive_kl(internals_, kl, sequences, site);
  }

 private:
  friend struct detail::access;
  detail::adaptive_kl_state internals_;
};

/// The same calls for a weight that never changes, so that one trainer serves both.
class fixed_kl_controller {
 public:
  /// Throws `argument_error` unless `beta` is finite, and 0 or more.
  explicit fixed_kl_controller(real beta, call_site site = call_site::here())
      : internals_(detail::start_fixed_kl(beta, site)) {}

  [[nodiscard]] double beta() const noexcept { return internals_.beta; }
  // NOLINTNEXTLINE(*-use-nodiscard): it is called as the adaptive one's is.
  double update(real /*kl*/, integer /*sequences*/,
                call_site /*site*/ = call_site::here()) const noexcept {
    return beta();
  }

 private:
  friend struct detail::access;
  detail::fixed_kl_state internals_;
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/kl_controller/impl.hpp"
#endif
