// The exponential, as a formula over any lanes. The polynomials are minimax fits in relative error.
#pragma once

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

inline constexpr double log2_of_e = 1.4426950408889634;

/// Adding this rounds to a whole number n, and leaves n + 127 in the sum's low bits.
inline constexpr float exponent_shifter = 0x1.8p23F + 127;

/// 2^(x * scale), for products from -125 to 0. The relative error is under 2.5e-7, the result is
/// exactly 1 at 0, and NaN stays NaN.
template <class V>
LOCKSTEP_INLINE V exp2_of_product(const V& x, const V& scale) noexcept {
  const V biased = fma(x, scale, exponent_shifter);
  const V whole = biased - exponent_shifter;
  const V f = fma(x, scale, -whole);
  V p = fma(f, 0.00132647366F, 0.00967151672F);
  p = fma(p, f, 0.0555073358F);
  p = fma(p, f, 0.240222424F);
  p = fma(p, f, 0.693147004F);
  return times_power_of_two(fma(p, f, 1.0F), whole, biased);
}

template <class V>
struct exp_terms {
  V value;   ///< e^x
  V excess;  ///< e^x - 1 - x, with no cancellation near 0.
};

/// For any x. Below -86 the value stays at e^-86, above 88.72 it is infinite, and NaN stays NaN.
template <class V>
LOCKSTEP_INLINE exp_terms<V> exp_with_excess(const V& x) noexcept {
  constexpr float ln2_high = 0x1.62e4p-1F;  // Short, so that its multiples are exact.
  constexpr float ln2_low = 0x1.7f7d1cp-20F;
  // The power is built one too low and the mantissa doubled, so that 2^128 is never formed.
  const V bounded = min(89.0F, max(-86.0F, x));
  const V biased = fma(bounded, static_cast<float>(log2_of_e), exponent_shifter - 1);
  const V whole = biased - (exponent_shifter - 1);
  const V f = fma(whole, -ln2_low, fma(whole, -ln2_high, bounded));
  V p = fma(f, 0.00139012898F, 0.00836314354F);
  p = fma(p, f, 0.0416668542F);
  p = fma(p, f, 0.166665778F);
  const V curve = fma(p, f, 0.5F) * (f * f);
  const V value = times_power_of_two(fma(curve + f, 2.0F, 2.0F), whole - 1.0F, biased);
  return {value, select(whole != 0.0F, value - 1.0F - x, curve)};
}

/// NaN stays NaN.
template <class V>
LOCKSTEP_INLINE V clamp(const V& x, const V& low, const V& high) noexcept {
  return min(high, max(low, x));
}

}  // namespace lockstep::detail
