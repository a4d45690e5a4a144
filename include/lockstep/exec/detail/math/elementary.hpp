// The logarithm and the functions made of it and exp, as formulas over any lanes. Each has a
// relative error under 1e-6, and keeps a NaN.
#pragma once

#include "lockstep/exec/detail/math/exp.hpp"

namespace lockstep::detail {

/// e^x for any x: 0 below -86, and infinity above 88.
template <class V>
LOCKSTEP_FORMULA V exp_of(const V& x) noexcept {
  const V value = exp_with_excess(clamp<V>(x, -86.0F, 88.0F)).value;
  return select(x < -86.0F, 0.0F, select(x > 88.0F, static_cast<float>(infinity), value));
}

/// log(1 + x) for x from -0.3 to 1, as the series of 2 atanh(x / (2 + x)).
template <class V>
LOCKSTEP_FORMULA V log1p_near_zero(const V& x) noexcept {
  const V s = x / (x + 2.0F);
  const V square = s * s;
  V p = fma(square, 2.0F / 13, 2.0F / 11);
  p = fma(p, square, 2.0F / 9);
  p = fma(p, square, 2.0F / 7);
  p = fma(p, square, 2.0F / 5);
  p = fma(p, square, 2.0F / 3);
  return fma(p, square, 2.0F) * s;
}

template <class V>
LOCKSTEP_FORMULA V log_of(const V& x) noexcept {
  constexpr auto unbounded = static_cast<float>(infinity);
  const auto is_tiny = x < 0x1p-100F;
  const V normal = select(is_tiny, x * 0x1p40F, x);
  const V fraction = fraction_of(normal);
  const auto is_high = fraction > 1.41421356F;
  const V exponent =
      exponent_of(normal) + select(is_high, 1.0F, 0.0F) - select(is_tiny, 40.0F, 0.0F);
  const V value = fma(exponent, static_cast<float>(1 / log2_of_e),
                      log1p_near_zero(select(is_high, fraction * 0.5F, fraction) - 1.0F));
  const V at_edge =
      select(x < 0.0F, static_cast<float>(not_a_number), select(x != 0.0F, x, -unbounded));
  return select((x > 0.0F) & (x < unbounded), value, at_edge);
}

template <class V>
struct logistic_terms {
  V value;       ///< 1 / (1 + e^-x)
  V complement;  ///< 1 - value, with no cancellation.
  V tail;        ///< e^-|x|
};

template <class V>
LOCKSTEP_FORMULA logistic_terms<V> logistic_of(const V& x) noexcept {
  const V tail = exp_of(-abs(x));
  const V larger = V(1.0F) / (tail + 1.0F);
  const V smaller = tail * larger;
  return {select(x < 0.0F, smaller, larger), select(x < 0.0F, larger, smaller), tail};
}

/// log(1 + e^x), given e^-|x|.
template <class V>
LOCKSTEP_FORMULA V softplus_of(const V& x, const V& tail) noexcept {
  return max(V(0.0F), x) + log1p_near_zero(tail);
}

template <class V>
LOCKSTEP_FORMULA V tanh_of(const V& x) noexcept {
  const V twice = min(V(40.0F), abs(x) * 2.0F);
  const V grown = exp_with_excess(twice).excess + twice;
  // Near 1, the small distance from it keeps more digits.
  const auto is_near_one = grown > 2.0F;
  const V share = select(is_near_one, 2.0F, grown) / (grown + 2.0F);
  const V magnitude = select(is_near_one, 1.0F - share, share);
  return select(x < 0.0F, -magnitude, magnitude);
}

}  // namespace lockstep::detail
