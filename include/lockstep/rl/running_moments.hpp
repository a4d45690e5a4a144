#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/reduce/moments.hpp"
#include "lockstep/rl/saved_state.hpp"

namespace lockstep {
namespace detail {

struct running_state {
  static constexpr state_kind kind = state_kind::running_moments;
  double count = 0;
  double mean = 0;
  double squared_deviations = 0;

  [[nodiscard]] state_record::numbers numbers() const noexcept {
    return {count, mean, squared_deviations};
  }
  void assign(const state_record::numbers& saved) noexcept {
    *this = {saved[0], saved[1], saved[2]};
  }
  static bool suits(const state_record::numbers& saved) noexcept {
    return saved[0] >= 0 && saved[0] <= 0x1p62 && saved[0] == std::trunc(saved[0]) &&
           std::isfinite(saved[1]) && saved[2] >= 0 && saved[2] < infinity;
  }
};

}  // namespace detail

/// The moments of all scores so far, for scaling rewards. Give every rank's the same batches, such
/// as those of `masked_moments`, and all hold the same bits.
class running_moments {
 public:
  /// Takes in a batch, which may be empty. Throws `argument_error`, and changes nothing, if its
  /// mean or variance is not finite.
  void update(const moments& batch, call_site site = call_site::here()) {
    using namespace detail;
    const call_info call{"running_moments", site};
    const auto count = static_cast<double>(require_at_least(call, "count", batch.count, 0));
    const double shift = require_finite(call, "mean", batch.mean) - internals_.mean;
    const double variance =
        require_between(call, "variance", batch.variance, 0, largest_float * largest_float,
                        "a finite number, 0 or more");
    if (count == 0) return;
    const double share = count / (internals_.count + count);
    internals_.squared_deviations += variance * count + shift * shift * internals_.count * share;
    internals_.mean += shift * share;
    internals_.count += count;
  }

  [[nodiscard]] moments total() const noexcept {
    return detail::moments_from(static_cast<std::int64_t>(internals_.count), internals_.mean,
                                internals_.squared_deviations);
  }

  /// What to divide scores by: their unbiased standard deviation, or 1 while they are all equal.
  [[nodiscard]] double scale() const noexcept {
    const double deviation = std::sqrt(total().unbiased_variance);
    return deviation < 1e-30 ? 1 : deviation;
  }

 private:
  friend struct detail::access;
  detail::running_state internals_;
};

}  // namespace lockstep
