// Dual numbers: the forward-mode automatic differentiation of a user's loss.
#pragma once

#include <type_traits>
#include <utility>

#include "lockstep/exec/detail/math/elementary.hpp"

namespace lockstep::detail {

/// Lanes of values, each with its derivative. docs/guide/custom-loss.md lists the operations, which
/// are found by argument-dependent lookup. Any built-in number converts to a dual.
template <class V>
struct dual {
  /// One truth value a lane, so it cannot steer an `if`: use `select`.
  struct condition {
    V holds;  ///< 1 or 0.
  };

  V value;
  V tangent;

  LOCKSTEP_FORMULA dual(const V& of, const V& derivative) noexcept
      : value(of), tangent(derivative) {}

  template <class Number>
    requires std::is_arithmetic_v<Number>
  LOCKSTEP_FORMULA dual(Number constant) noexcept
      : value(static_cast<float>(constant)), tangent(0.0F) {}

  friend LOCKSTEP_FORMULA dual operator-(const dual& x) noexcept { return {-x.value, -x.tangent}; }
  friend LOCKSTEP_FORMULA dual operator+(const dual& a, const dual& b) noexcept {
    return {a.value + b.value, a.tangent + b.tangent};
  }
  friend LOCKSTEP_FORMULA dual operator-(const dual& a, const dual& b) noexcept {
    return {a.value - b.value, a.tangent - b.tangent};
  }
  friend LOCKSTEP_FORMULA dual operator*(const dual& a, const dual& b) noexcept {
    return {a.value * b.value, fma(a.tangent, b.value, a.value * b.tangent)};
  }
  friend LOCKSTEP_FORMULA dual operator/(const dual& a, const dual& b) noexcept {
    const V quotient = a.value / b.value;
    return {quotient, fma(-quotient, b.tangent, a.tangent) / b.value};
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

  /// The operand that is not chosen has no effect, even if it is NaN.
  friend LOCKSTEP_FORMULA dual select(const condition& where, const dual& yes,
                                      const dual& no) noexcept {
    const auto chosen = where.holds != 0.0F;
    return {select(chosen, yes.value, no.value), select(chosen, yes.tangent, no.tangent)};
  }

  // These return their first argument at a tie, and if either argument is NaN.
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
    return x.chain(abs(x.value), select(x.value < 0.0F, -1.0F, select(x.value > 0.0F, 1.0F, 0.0F)));
  }
  friend LOCKSTEP_FORMULA dual exp(const dual& x) noexcept {
    const V power = exp_of(x.value);
    return x.chain(power, power);
  }
  friend LOCKSTEP_FORMULA dual log(const dual& x) noexcept {
    return x.chain(log_of(x.value), V(1.0F) / x.value);
  }
  friend LOCKSTEP_FORMULA dual sigmoid(const dual& x) noexcept {
    const logistic_terms<V> terms = logistic_of(x.value);
    return x.chain(terms.value, terms.value * terms.complement);
  }
  friend LOCKSTEP_FORMULA dual softplus(const dual& x) noexcept {
    const logistic_terms<V> terms = logistic_of(x.value);
    return x.chain(softplus_of(x.value, terms.tail), terms.value);
  }
  friend LOCKSTEP_FORMULA dual tanh(const dual& x) noexcept {
    const V result = tanh_of(x.value);
    return x.chain(result, fma(-result, result, 1.0F));
  }

  /// The chain rule. A constant keeps a derivative of 0, even where the function's is infinite.
  [[nodiscard]] LOCKSTEP_FORMULA dual chain(const V& result, const V& derivative) const noexcept {
    return {result, select(tangent != 0.0F, tangent * derivative, 0.0F)};
  }
};

}  // namespace lockstep::detail
