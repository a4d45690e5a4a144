// What the encodings of the 8-bit floats mean.
#pragma once

#include <cstdint>
#include <limits>

namespace lockstep::detail {

/// Which encodings are not finite.
enum class specials : std::uint8_t {
  ieee,                 ///< The greatest exponent holds infinity and NaN.
  one_nan,              ///< The greatest magnitude is NaN.
  negative_zero_is_nan  ///< And no other.
};

/// It has a sign if a bit is left over. With no fraction it has no zero either.
template <int ExponentBits, int FractionBits, int Bias, specials Specials>
struct float8_format {
  static constexpr float widen(std::uint8_t bits) noexcept {
    using limits = std::numeric_limits<float>;
    constexpr int one = 1 << FractionBits;
    constexpr int greatest = (one << ExponentBits) - 1;
    const int magnitude = bits & greatest;
    const int exponent = magnitude / one;
    const int fraction = magnitude % one;
    const float sign = (bits & ~greatest) == 0 ? 1.0F : -1.0F;
    if (Specials == specials::ieee && exponent == greatest / one)
      return fraction == 0 ? sign * limits::infinity() : limits::quiet_NaN();
    if (Specials == specials::one_nan && magnitude == greatest) return limits::quiet_NaN();
    if (Specials == specials::negative_zero_is_nan && bits == 0x80) return limits::quiet_NaN();
    const bool is_subnormal = exponent == 0 && FractionBits > 0;
    double value = is_subnormal ? 2 * fraction : one + fraction;
    for (int power = exponent - Bias - FractionBits; power != 0; power += power < 0 ? 1 : -1)
      value *= power < 0 ? 0.5 : 2;
    return sign * static_cast<float>(value);
  }
};

}  // namespace lockstep::detail
