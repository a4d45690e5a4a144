// The number that a user's loss computes on: lanes of values, each with its derivative.
#pragma once

#include <type_traits>
#include <utility>

#include "lockstep/exec/detail/math/elementary.hpp"

namespace lockstep::detail {

/// docs/custom-loss.md lists what it offers. All is found by argument-dependent lookup, and any
/// built-in number converts to it.
template <class V>
struct dual {
  /// One truth value a lane, so it cannot steer an `if`: use `select`.
  struct condition {
    V holds;  ///< 1 or 0.
  };

  V value;
  V slope;

  LOCKSTEP_FORMULA dual(const V& of, const V& derivative) noexcept : value(of), slope(derivative) {}

  template <class Number>
    requires std::is_arithmetic_v<Number>
  LOCKSTEP_FORMULA dual(Number constant) noexcept
      : value(static_cast<float>(constant)), slope(0.0F) {}

  friend LOCKSTEP_FORMULA dual operator-(const dual& x) noexcept { return {-x.value, -x.slope}; }
  friend LOCKSTEP_FORMULA dual operator+(const dual& a, const dual& b) noexcept {
    return {a.value + b.value, a.slope + b.slope};
  }
  friend LOCKSTEP_FORMULA dual operator-(const dual& a, const dual& b) noexcept {
    return {a.value - b.value, a.slope - b.slope};
  }
  friend LOCKSTEP_FORMULA dual operator*(const dual& a, const dual& b) noexcept {
    return {a.value * b.value, fma(a.slope, b.value, a.value * b.slope)};
  }
  friend LOCKSTEP_FORMULA dual operator/(const dual& a, const dual& b) noexcept {
    const V quotient = a.value / b.value;
    return {quotient, fma(-quotient, b.slope, a.slope) / b.value};
  }

  friend LOCKSTEP_FORMULA condition operator<(const dual& a, const dual& b) noexcept {
    return {select(a.value < b.value, 1.0F, 0.0F)};
  }
  friend LOCKSTEP_FORMULA condition operator>(const dual& a, const dual& b) noexcept {
    return b < a;
  }
  friend LOCKSTEP_FORMULA condition operator!(const condition& a) noexcept {
    return {1.0F - a.holds};
  }
  friend LOCKSTEP_FORMULA condition operator<=(const dual& a, const dual& b) noexcept {
    return !(b < a);
  }
  friend LOCKSTEP_FORMULA condition operator>=(const dual& a, const dual& b) noexcept {
    return !(a < b);
  }
  friend LOCKSTEP_FORMULA condition operator&&(const condition& a, const condition& b) noexcept {
    return {min(a.holds, b.holds)};
  }
  friend LOCKSTEP_FORMULA condition operator||(const condition& a, const condition& b) noexcept {
    return {max(a.holds, b.holds)};
  }

  /// What is not chosen leaves no trace, even if it is NaN.
  friend LOCKSTEP_FORMULA dual select(const condition& where, const dual& yes,
                                      const dual& no) noexcept {
    const auto chosen = where.holds != 0.0F;
    return {select(chosen, yes.value, no.value), select(chosen, yes.slope, no.slope)};
  }

  // At a tie these follow their first argument, and so they do if either is NaN.
  friend LOCKSTEP_FORMULA dual min(const dual& a, const dual& b) noexcept {
    return select(b < a, b, a);
  }
  friend LOCKSTEP_FORMULA dual max(const dual& a, const dual& b) noexcept {
    return select(a < b, b, a);
  }
  friend LOCKSTEP_FORMULA dual clamp(const dual& x, const dual& low, const dual& high) noexcept {
    return min(max(x, low), high);
  }

  friend LOCKSTEP_FORMULA dual stop_gradient(const dual& x) noexcept { return {x.value, 0.0F}; }
  friend LOCKSTEP_FORMULA dual abs(const dual& x) noexcept {
    return x.through(abs(x.value),
                     select(x.value < 0.0F, -1.0F, select(x.value > 0.0F, 1.0F, 0.0F)));
  }
  friend LOCKSTEP_FORMULA dual exp(const dual& x) noexcept {
    const V power = exp_of(x.value);
    return x.through(power, power);
  }
  friend LOCKSTEP_FORMULA dual log(const dual& x) noexcept {
    return x.through(log_of(x.value), V(1.0F) / x.value);
  }
  friend LOCKSTEP_FORMULA dual sigmoid(const dual& x) noexcept {
    const logistic_terms<V> terms = logistic_of(x.value);
    return x.through(terms.value, terms.value * terms.complement);
  }
  friend LOCKSTEP_FORMULA dual softplus(const dual& x) noexcept {
    const logistic_terms<V> terms = logistic_of(x.value);
    return x.through(softplus_of(x.value, terms.tail), terms.value);
  }
  friend LOCKSTEP_FORMULA dual tanh(const dual& x) noexcept {
    const V result = tanh_of(x.value);
    return x.through(result, fma(-result, result, 1.0F));
  }

  /// The chain rule. A constant stays one, even where the function's derivative is infinite.
  [[nodiscard]] LOCKSTEP_FORMULA dual through(const V& result, const V& derivative) const noexcept {
    return {result, select(slope != 0.0F, slope * derivative, 0.0F)};
  }
};

}  // namespace lockstep::detail
