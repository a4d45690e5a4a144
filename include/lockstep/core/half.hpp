// The two 16-bit floating-point storage types. Arithmetic on them happens in float.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "lockstep/core/detail/half_formats.hpp"

namespace lockstep {

/// A 16-bit float: `bf16` or `f16`. Any number converts to it by one rounding to nearest, ties to
/// even; NaN stays NaN and overflow gives infinity. It converts to float exactly.
template <class Format>
class half_float {
 public:
  half_float() = default;

  template <detail::fits_double Number>
  LOCKSTEP_PORTABLE constexpr half_float(Number number) noexcept
      : bits_(static_cast<std::uint16_t>(Format::narrow(detail::odd_float_bits(number)))) {}

  template <class Number>
    requires(std::is_arithmetic_v<Number> && !detail::fits_double<Number>)
  constexpr half_float(Number number) noexcept
      : bits_(static_cast<std::uint16_t>(Format::narrow(detail::odd_float_bits_of_wide(number)))) {}

  template <class OtherFormat>
  LOCKSTEP_PORTABLE constexpr explicit half_float(half_float<OtherFormat> other) noexcept
      : half_float(float{other}) {}

  LOCKSTEP_PORTABLE constexpr half_float& operator+=(float other) noexcept {
    return *this = *this + other;
  }
  LOCKSTEP_PORTABLE constexpr half_float& operator-=(float other) noexcept {
    return *this = *this - other;
  }
  LOCKSTEP_PORTABLE constexpr half_float& operator*=(float other) noexcept {
    return *this = *this * other;
  }
  LOCKSTEP_PORTABLE constexpr half_float& operator/=(float other) noexcept {
    return *this = *this / other;
  }

  LOCKSTEP_PORTABLE constexpr operator float() const noexcept {
    return detail::bit_cast<float>(Format::widen(bits_));
  }

  /// The number with this IEEE-style encoding.
  LOCKSTEP_PORTABLE static constexpr half_float from_bits(std::uint16_t bits) noexcept {
    half_float number{};
    number.bits_ = bits;
    return number;
  }

  [[nodiscard]] LOCKSTEP_PORTABLE constexpr std::uint16_t bits() const noexcept { return bits_; }

 private:
  std::uint16_t bits_;
};

/// bfloat16: float's range, 8 significant bits.
using bf16 = half_float<detail::bf16_format>;
/// IEEE binary16: up to 65504, 11 significant bits.
using f16 = half_float<detail::f16_format>;

}  // namespace lockstep

/// The limits of `bf16` and `f16`. Without this, `infinity()` and `lowest()` would compile and give
/// 0.
template <class Format>
class std::numeric_limits<lockstep::half_float<Format>> : public std::numeric_limits<float> {
  using half = lockstep::half_float<Format>;
  static constexpr unsigned least_normal = 1U << Format::fraction_bits;
  static constexpr unsigned infinite = 0x8000U - least_normal;
  static constexpr half of(unsigned bits) noexcept {
    return half::from_bits(static_cast<std::uint16_t>(bits));
  }

 public:
  static constexpr bool is_iec559 = Format::fraction_bits == 10;
  static constexpr int digits = Format::fraction_bits + 1;
  static constexpr int digits10 = (digits - 1) * 3 / 10;
  static constexpr int max_digits10 = 2 + digits * 3 / 10;
  static constexpr int max_exponent = 1 << (14 - Format::fraction_bits);
  static constexpr int min_exponent = 3 - max_exponent;
  static constexpr int max_exponent10 = max_exponent * 3 / 10;
  static constexpr int min_exponent10 = (min_exponent - 1) * 3 / 10;

  static constexpr half min() noexcept { return of(least_normal); }
  static constexpr half max() noexcept { return of(infinite - 1); }
  static constexpr half lowest() noexcept { return of(0x8000U | (infinite - 1)); }
  static constexpr half epsilon() noexcept { return 1.0F / least_normal; }
  static constexpr half round_error() noexcept { return 0.5F; }
  static constexpr half infinity() noexcept { return of(infinite); }
  static constexpr half denorm_min() noexcept { return of(1); }
  // NOLINTBEGIN(readability-identifier-naming)
  static constexpr half quiet_NaN() noexcept { return of(infinite | least_normal / 2); }
  static constexpr half signaling_NaN() noexcept { return of(infinite | 1U); }
  // NOLINTEND(readability-identifier-naming)
};
