// Applying a factor that lies near or past an end of float's range.
#pragma once

#include <cmath>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

/// A power of two to apply first, so that the rest of `factor` is a normal float. It is 1 for all
/// but extreme factors.
LOCKSTEP_FORMULA double power_of_two_in(double factor) noexcept {
  if (std::abs(factor) < 0x1p-100) return 0x1p-32;
  return std::abs(factor) > 0x1p100 ? 0x1p64 : 1;
}

}  // namespace lockstep::detail
