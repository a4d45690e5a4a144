// A dummy SIMD type, for checking at compile time that a formula is callable. nvcc would refuse the
// CPU's lanes there, and other compilers the GPU's.
#pragma once

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

class no_lanes {
  using lanes = no_lanes;

 public:
  LOCKSTEP_PORTABLE no_lanes(float /*x*/) noexcept {}

  // NOLINTBEGIN(*-named-parameter)
  friend LOCKSTEP_PORTABLE lanes operator-(lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes abs(lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes fraction_of(lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes exponent_of(lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes operator+(lanes, lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes operator-(lanes, lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes operator*(lanes, lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes operator/(lanes, lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes operator<(lanes, lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes operator>(lanes, lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes operator!=(lanes, lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes operator&(lanes, lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes min(lanes, lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes max(lanes, lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes fma(lanes, lanes, lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes select(lanes, lanes, lanes) { return 0; }
  friend LOCKSTEP_PORTABLE lanes times_power_of_two(lanes, lanes, lanes) { return 0; }
  // NOLINTEND(*-named-parameter)
};

}  // namespace lockstep::detail
