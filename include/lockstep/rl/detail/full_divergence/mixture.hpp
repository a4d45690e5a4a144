// One token's terms of the generalised JSD between a teacher p and a student q, whose mixture is
// m = beta * p + (1 - beta) * q:
//
//   JSD = sum of beta * p * log(p / m) + (1 - beta) * q * log(q / m)
//   d JSD / d q = (1 - beta) * log(q / m)
//
// All is relative to the larger of p and q. So nothing overflows, no large logarithms cancel, and
// p = q gives exactly 0.
#pragma once

#include "lockstep/exec/detail/math/elementary.hpp"

namespace lockstep::detail {

/// beta and 1 - beta, as floats whose sum is exactly 1.
struct mixture_weights {
  float teacher;
  float student;

  static mixture_weights of(double beta) noexcept {
    const auto smaller = static_cast<float>(lesser(beta, 1 - beta));
    return beta < 0.5 ? mixture_weights{smaller, 1 - smaller}
                      : mixture_weights{1 - smaller, smaller};
  }
};

/// The base-2 logarithm at which probabilities are cut off, as `softmax_scale::cutoff` does.
inline constexpr auto least_log2 = static_cast<float>(-64 * log2_of_e);

// mixture.cuh overloads these two.

/// For x from -125 to 125.
template <class V>
LOCKSTEP_FORMULA V streaming_exp2(const V& x) noexcept {
  const V biased = x + exponent_shifter;
  const V whole = biased - exponent_shifter;
  return exp2_of_parts(whole, biased, x - whole);
}

/// For x from 2^-125 to 2^125, where `log_of` would take twice as long. It is exactly 0 at 1. The
/// polynomial is a minimax fit, with a relative error under 2e-7.
template <class V>
LOCKSTEP_FORMULA V streaming_log2(const V& x) noexcept {
  const V exponent = exponent_of(x * 1.41421356F);
  const V f = times_power_of_two(x, -exponent, exponent_shifter - exponent) - 1.0F;
  const V square = f * f;
  const V high =
      fma(fma(f, -0.145812944F, 0.234044209F), square, fma(f, -0.248877212F, 0.287098497F));
  const V low = fma(fma(f, -0.360239595F, 0.480923235F), square, fma(f, -0.721352816F, 1.4426949F));
  return fma(fma(high, square * square, low), f, exponent);
}

/// The logarithms are to base 2.
template <class V>
struct mixture_terms {
  V larger;   ///< Of p and q.
  V deficit;  ///< The JSD's term is -larger * deficit.
  V student;  ///< q
  V teacher;  ///< p
  V gap;      ///< log(m / q)
};

/// From log2(p) and log2(q), no lower than `least_log2`. Both may be scaled by one factor.
template <class V>
LOCKSTEP_FORMULA mixture_terms<V> mixture_of(const V& teacher, const V& student,
                                             const mixture_weights& weights) noexcept {
  const V difference = teacher - student;
  const auto teacher_leads = difference > 0.0F;
  const V larger = streaming_exp2(select(teacher_leads, teacher, student));
  const V ratio = streaming_exp2(-abs(difference));
  const V minor = select(teacher_leads, weights.student, V(weights.teacher)) * ratio;
  const V mixed = select(teacher_leads, weights.teacher, V(weights.student)) + minor;
  const V log_mixed = streaming_log2(mixed);
  const V smaller = larger * ratio;
  return {larger, fma(minor, abs(difference), mixed * log_mixed),
          select(teacher_leads, smaller, larger), select(teacher_leads, larger, smaller),
          select(teacher_leads, log_mixed + difference, log_mixed)};
}

}  // namespace lockstep::detail
