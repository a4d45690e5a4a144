// The exponential, as a formula over any lanes. The polynomials are minimax fits in relative error.
#pragma once

#include <optional>

#include "lockstep/core/detail/scalar_checks.hpp"

namespace lockstep::detail {

inline constexpr double log2_of_e = 1.4426950408889634;

/// Adding this rounds to a whole number n, and leaves n + 127 in the sum's low bits.
inline constexpr float exponent_shifter = 0x1.8p23F + 127;

/// 2^(whole + f), for f from -0.5 to 0.5. `biased` is `whole` plus `exponent_shifter`.
template <class V>
LOCKSTEP_FORMULA V exp2_of_parts(const V& whole, const V& biased, const V& f) noexcept {
  V p = fma(f, 0.00132647366F, 0.00967151672F);
  p = fma(p, f, 0.0555073358F);
  p = fma(p, f, 0.240222424F);
  p = fma(p, f, 0.693147004F);
  return times_power_of_two(fma(p, f, 1.0F), whole, biased);
}

/// 2^(x * scale), for products from -125 to 0. The relative error is under 2.5e-7, the result is
/// exactly 1 at 0, and NaN stays NaN.
template <class V>
LOCKSTEP_FORMULA V exp2_of_product(const V& x, const V& scale) noexcept {
  const V biased = fma(x, scale, exponent_shifter);
  const V whole = biased - exponent_shifter;
  return exp2_of_parts(whole, biased, fma(x, scale, -whole));
}

inline constexpr float largest_exponent = 80;

template <class V>
struct exp_terms {
  V value;   ///< e^x
  V excess;  ///< e^x - 1 - x, with no cancellation near 0.
};

/// For |x| up to `largest_exponent`, with a relative error under 3e-7. NaN stays NaN.
template <class V>
LOCKSTEP_FORMULA exp_terms<V> exp_with_excess(const V& x) noexcept {
  const V biased = fma(x, static_cast<float>(log2_of_e), exponent_shifter);
  const V whole = biased - exponent_shifter;
  const V f = fma(whole, static_cast<float>(-1 / log2_of_e), x);
  // Estrin's scheme, since formulas wait for this chain. e^f = 1 + f + f^2 * p
  const V square = f * f;
  const V p = fma(fma(square, 0.00139012898F, fma(f, 0.00836314354F, 0.0416668542F)), square,
                  fma(f, 0.166665778F, 0.5F));
  const V value = times_power_of_two(fma(p, square, f + 1.0F), whole, biased);
  return {value, select(whole != 0.0F, value - (x + 1.0F), p * square)};
}

/// A `log_ratio_clamp` argument as a bound that `exp_with_excess` can take.
inline float require_exponent_limit(const call_info& call, std::optional<real> limit,
                                    const char* name = "log_ratio_clamp") {
  return lesser(require_limit(call, name, limit), largest_exponent);
}

/// NaN stays NaN.
template <class V>
LOCKSTEP_FORMULA V clamp(const V& x, const V& low, const V& high) noexcept {
  return min(high, max(low, x));
}

}  // namespace lockstep::detail
