// The running mean and variance of scores, for scaling rewards.
#pragma once

#include "lockstep/reduce/moments.hpp"
#include "lockstep/rl/detail/running_moments/types.hpp"
#include "lockstep/rl/saved_state.hpp"

namespace lockstep {

/// The moments of all scores so far, for scaling rewards. Give every rank's the same batches, such
/// as those of `masked_moments`, and all hold the same bits.
class running_moments {
 public:
  /// Adds a batch, which may be empty. Throws `argument_error`, and changes nothing, if its
  /// mean or deviation is NaN or past float's range, or if the count would pass 2^62.
  void update(const moments& batch, call_site site = call_site::here()) {
    detail::add_batch(internals_, batch, site);
  }

  /// The moments of all batches so far.
  [[nodiscard]] moments total() const noexcept { return detail::moments_of(internals_); }

  /// What to divide scores by: their unbiased standard deviation, or 1 while they are all equal.
  [[nodiscard]] double scale() const noexcept { return detail::scale_of(internals_); }

 private:
  friend struct detail::access;
  detail::running_state internals_;
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/running_moments/impl.hpp"
#endif
