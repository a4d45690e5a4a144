// The struct that `masked_moments` returns.
#pragma once

#include <cstdint>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// The count, mean and variance of some values. All are 0 over no values. A live NaN or infinity
/// makes the mean and variances non-finite.
struct moments {
  std::int64_t count = 0;
  double mean = 0;
  double variance = 0;           ///< Divided by N.
  double unbiased_variance = 0;  ///< Divided by N - 1; 0 for one value.
};

}  // namespace lockstep
