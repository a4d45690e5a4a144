// A sum of doubles that does not depend on their order. It calls the compiler's builtins, because
// public headers reach it and <cmath> is slow to compile.
#pragma once

#include <cstdint>

#include "lockstep/core/detail/portable.hpp"

namespace lockstep::detail {

/// A sum of doubles with no rounding, so that neither order nor grouping can change it.
///
/// It is a fixed-point number over double's whole range, and consists only of int64 words: two sums
/// merge by adding their words, which is what ranks exchange. It holds 2^37 terms, merged ones
/// included. Infinities and NaN behave as in IEEE addition.
class exact_sum {
 public:
  LOCKSTEP_CALLED_ON_HOST LOCKSTEP_PORTABLE void add(double term) noexcept {
    const auto bits = bit_cast<std::uint64_t>(term);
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
  LOCKSTEP_PORTABLE void add_product(double left, double right) noexcept {
    const double product = left * right;
    add(product);
    const double lost = __builtin_isfinite(product) ? __builtin_fma(left, right, -product) : 0;
    if (lost != 0) add(lost);
  }

  LOCKSTEP_PORTABLE void merge(const exact_sum& other) noexcept {
    for (int i = 0; i < limb_count; ++i) limbs_[i] += other.limbs_[i];
    positive_infinities_ += other.positive_infinities_;
    negative_infinities_ += other.negative_infinities_;
  }

  /// The sum, rounded once to nearest, ties to even.
  [[nodiscard]] LOCKSTEP_CALLED_ON_HOST LOCKSTEP_PORTABLE double value() const noexcept {
    if (positive_infinities_ != 0) {
      return negative_infinities_ != 0 ? detail::not_a_number : detail::infinity;
    }
    if (negative_infinities_ != 0) return -detail::infinity;
    int lowest = 0;
    int end = limb_count;
    while (lowest < end && limbs_[lowest] == 0) ++lowest;
    while (end > lowest && limbs_[end - 1] == 0) --end;
    std::int64_t carry = 0;
    for (int i = lowest; i < end; ++i) carry = (carry + limbs_[i]) >> limb_bits;
    return carry < 0 ? -magnitude(-1, lowest, end) : magnitude(1, lowest, end);
  }

 private:
  // 26 bits are the fewest with which a shifted 53-bit mantissa still fits three limbs. The other
  // 37 absorb carries, so that `add` never propagates one.
  static constexpr int limb_bits = 26;
  static constexpr std::uint64_t limb_mask = (std::uint64_t{1} << limb_bits) - 1;
  static constexpr int limb_count = 2045 / limb_bits + 3;

  /// `sign` times the sum, which must not be negative. It reads the digits from the lowest up, and
  /// keeps the leading 64 bits so far, and in the last of them whether any later bit is set.
  [[nodiscard]] LOCKSTEP_PORTABLE double magnitude(int sign, int lowest, int end) const noexcept {
    std::uint64_t leading = 0;
    int top = 0;
    std::int64_t carry = 0;
    for (int i = lowest; i < end || carry != 0; ++i, carry >>= limb_bits) {
      if (i < end) carry += sign * limbs_[i];
      const std::uint64_t digit = static_cast<std::uint64_t>(carry) & limb_mask;
      if (digit == 0) continue;
      const int width = __builtin_ilogb(static_cast<double>(digit)) + 1;
      const int shift = detail::lesser(i * limb_bits + width - top, 63);
      const bool inexact = leading << (64 - shift) != 0;
      leading = digit << (64 - width) | leading >> shift | (inexact ? 1U : 0U);
      top = i * limb_bits + width;
    }
    return __builtin_ldexp(static_cast<double>(leading), top - 64 - 1074);
  }

  std::int64_t limbs_[limb_count] = {};
  std::int64_t positive_infinities_ = 0;
  std::int64_t negative_infinities_ = 0;
};

}  // namespace lockstep::detail
