// The bit patterns of bf16 and f16, and rounding to them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "lockstep/core/detail/portable.hpp"

namespace lockstep::detail {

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

/// For a number that double may not hold. Only the host has long double.
template <class Number>
constexpr std::uint32_t odd_float_bits_of_wide(Number number) noexcept {
  const auto exact = static_cast<long double>(number);
  const auto nearest = static_cast<float>(exact);
  return odd_float_bits(nearest, exact > nearest, exact < nearest);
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

}  // namespace lockstep::detail
