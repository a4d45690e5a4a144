// The two 16-bit floating-point storage types. Arithmetic on them happens in float.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "lockstep/core/detail/portable.hpp"

namespace lockstep {
namespace detail {

/// A number that double holds exactly. The others need long double, which a GPU lacks.
template <class Number>
concept fits_double =
    std::is_same_v<Number, double> || (std::is_arithmetic_v<Number> && sizeof(Number) <= 4);

/// `nearest` is the float nearest to a number, which lies `above` or `below` it, or on it. Rounds
/// toward zero instead, and sets the last bit if anything was lost. A second rounding to a narrower
/// format then gives what one direct rounding would.
LOCKSTEP_PORTABLE constexpr std::uint32_t odd_float_bits(float nearest, bool above,
                                                         bool below) noexcept {
  const auto bits = bit_cast<std::uint32_t>(nearest);
  if (!above && !below) return bits;
  const bool rounded_away = (bits >> 31) == 0 ? below : above;
  return (bits - (rounded_away ? 1U : 0U)) | 1U;
}

template <fits_double Number>
LOCKSTEP_PORTABLE constexpr std::uint32_t odd_float_bits(Number number) noexcept {
  if constexpr (std::is_same_v<Number, float>) {
    return bit_cast<std::uint32_t>(number);
  } else {
    const auto exact = static_cast<double>(number);
    const auto nearest = static_cast<float>(exact);
    return odd_float_bits(nearest, exact > nearest, exact < nearest);
  }
}

LOCKSTEP_PORTABLE constexpr std::uint32_t shift_to_nearest_even(std::uint32_t bits,
                                                                std::uint32_t shift) noexcept {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1U)) >> shift;
}

inline constexpr std::uint32_t float_magnitude_bits = 0x7fffffff;
inline constexpr std::uint32_t float_infinity_bits = 0x7f800000;

struct bf16_format {
  static constexpr int fraction_bits = 7;

  LOCKSTEP_PORTABLE static constexpr std::uint32_t narrow(std::uint32_t bits) noexcept {
    const bool is_nan = (bits & float_magnitude_bits) > float_infinity_bits;
    return is_nan ? (bits >> 16) | 0x40U : shift_to_nearest_even(bits, 16);
  }
  LOCKSTEP_PORTABLE static constexpr std::uint32_t widen(std::uint32_t bits) noexcept {
    return bits << 16;
  }
};

struct f16_format {
  static constexpr int fraction_bits = 10;
  static constexpr std::uint32_t bias_gap = (127 - 15) << 23;

  LOCKSTEP_PORTABLE static constexpr std::uint32_t narrow(std::uint32_t bits) noexcept {
    const std::uint32_t sign = (bits >> 16) & 0x8000U;
    const std::uint32_t magnitude = bits & float_magnitude_bits;
    const std::uint32_t exponent = magnitude >> 23;
    if (magnitude > float_infinity_bits) return sign | 0x7e00U | ((magnitude >> 13) & 0x3ffU);
    if (exponent > 127 + 15) return sign | 0x7c00U;
    if (exponent >= 127 - 14) return sign | shift_to_nearest_even(magnitude - bias_gap, 13);
    if (exponent < 127 - 25) return sign;
    return sign | shift_to_nearest_even((magnitude & 0x7fffffU) | 0x800000U, 126 - exponent);
  }

  LOCKSTEP_PORTABLE static constexpr std::uint32_t widen(std::uint32_t bits) noexcept {
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    const std::uint32_t magnitude = bits & 0x7fffU;
    if (magnitude > 0x7c00U) return sign | 0x7fc00000U | (magnitude << 13);
    if (magnitude == 0x7c00U) return sign | float_infinity_bits;
    if (magnitude >= 0x400U) return sign | ((magnitude << 13) + bias_gap);
    return sign | detail::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  }
};

}  // namespace detail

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
  constexpr half_float(Number number) noexcept : bits_(0) {
    const auto exact = static_cast<long double>(number);
    const auto nearest = static_cast<float>(exact);
    bits_ = static_cast<std::uint16_t>(
        Format::narrow(detail::odd_float_bits(nearest, exact > nearest, exact < nearest)));
  }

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

using bf16 = half_float<detail::bf16_format>;  ///< bfloat16: float's range, 8 significant bits.
using f16 = half_float<detail::f16_format>;    ///< IEEE binary16: up to 65504, 11 significant bits.

}  // namespace lockstep

/// Without this, `infinity()` and `lowest()` would compile and give 0.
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
