#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// A sum of doubles with no rounding, so that neither order nor grouping can change it.
///
/// It is a fixed-point number over double's whole range, and consists only of int64 words: two sums
/// merge by adding their words, which is what ranks exchange. It holds 2^37 terms, merged ones
/// included. Infinities and NaN behave as in IEEE addition.
class exact_sum {
 public:
  void add(double term) noexcept {
    const auto bits = std::bit_cast<std::uint64_t>(term);
    const bool negative = (bits >> 63) != 0;
    const auto exponent = static_cast<unsigned>(bits >> 52) & 0x7ffU;
    const std::uint64_t fraction = bits & ((std::uint64_t{1} << 52) - 1);
    if (exponent == 0x7ff) {
      // NaN counts as an infinity of each sign.
      positive_infinities_ += fraction != 0 || !negative ? 1 : 0;
      negative_infinities_ += fraction != 0 || negative ? 1 : 0;
      return;
    }
    const std::uint64_t mantissa = exponent == 0 ? fraction : fraction | std::uint64_t{1} << 52;
    const unsigned position = exponent == 0 ? 0 : exponent - 1;
    const unsigned shift = position % limb_bits;
    const std::uint64_t upper = mantissa >> (limb_bits - shift);
    const std::int64_t sign = negative ? -1 : 1;
    std::int64_t* const limb = limbs_ + position / limb_bits;
    limb[0] += sign * static_cast<std::int64_t>((mantissa << shift) & limb_mask);
    limb[1] += sign * static_cast<std::int64_t>(upper & limb_mask);
    limb[2] += sign * static_cast<std::int64_t>(upper >> limb_bits);
  }

  /// Adds `left * right` without rounding the product, unless it overflows or underflows.
  void add_product(double left, double right) noexcept {
    const double product = left * right;
    add(product);
    const double lost = std::isfinite(product) ? std::fma(left, right, -product) : 0;
    if (lost != 0) add(lost);
  }

  void merge(const exact_sum& other) noexcept {
    for (int i = 0; i < limb_count; ++i) limbs_[i] += other.limbs_[i];
    positive_infinities_ += other.positive_infinities_;
    negative_infinities_ += other.negative_infinities_;
  }

  /// The sum, rounded once to nearest, ties to even.
  [[nodiscard]] double value() const noexcept {
    using limits = std::numeric_limits<double>;
    if (positive_infinities_ != 0) {
      return negative_infinities_ != 0 ? limits::quiet_NaN() : limits::infinity();
    }
    if (negative_infinities_ != 0) return -limits::infinity();
    int lowest = 0;
    int end = limb_count;
    while (lowest < end && limbs_[lowest] == 0) ++lowest;
    while (end > lowest && limbs_[end - 1] == 0) --end;
    std::uint64_t digits[limb_count + carry_limbs];
    const int count = end - lowest + carry_limbs;
    const bool negative = !write_digits(1, lowest, count, digits);
    if (negative) write_digits(-1, lowest, count, digits);
    const double magnitude = round_digits(digits, count, lowest * limb_bits - 1074);
    return negative ? -magnitude : magnitude;
  }

 private:
  // 26 bits are the fewest with which a shifted 53-bit mantissa still fits three limbs. The other
  // 37 absorb carries, so that `add` never propagates one.
  static constexpr int limb_bits = 26;
  static constexpr std::uint64_t limb_mask = (std::uint64_t{1} << limb_bits) - 1;
  static constexpr int limb_count = 2045 / limb_bits + 3;
  static constexpr int carry_limbs = 2;

  /// Writes `sign` times the sum in base 2^26. False if that is negative.
  bool write_digits(int sign, int lowest, int count, std::uint64_t* digits) const noexcept {
    std::int64_t carry = 0;
    for (int i = 0; i < count; ++i) {
      if (i < count - carry_limbs) carry += sign * limbs_[lowest + i];
      digits[i] = static_cast<std::uint64_t>(carry) & limb_mask;
      carry >>= limb_bits;
    }
    return carry >= 0;
  }

  /// Keeps the leading 64 bits, and in the last of them whether any later bit is set.
  static double round_digits(const std::uint64_t* digits, int count, int exponent) noexcept {
    std::uint64_t leading = 0;
    for (int i = count - 1; i >= 0; --i) {
      const int room = std::countl_zero(leading);
      const int taken = room < limb_bits ? room : limb_bits;
      const int dropped = limb_bits - taken;
      const bool inexact = (digits[i] & ((std::uint64_t{1} << dropped) - 1)) != 0;
      leading = (leading << taken) | (digits[i] >> dropped) | (inexact ? 1U : 0U);
      exponent += dropped;
    }
    return std::ldexp(static_cast<double>(leading), exponent);
  }

  std::int64_t limbs_[limb_count] = {};
  std::int64_t positive_infinities_ = 0;
  std::int64_t negative_infinities_ = 0;
};

}  // namespace lockstep
