// Finding the k-th largest value, or where the largest reach some mass, by radix histograms.
// The bins hold integers, so the order in which threads and ranks add to them cannot matter.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/skeletons/team.hpp"

namespace lockstep::detail {

/// An integer with the order of the floats. Both zeros have one key.
LOCKSTEP_FORMULA std::uint32_t key_of(float value) noexcept {
  const std::uint32_t bits = value == 0 ? 0 : bit_cast<std::uint32_t>(value);
  return bits ^ (0x80000000U | (0U - (bits >> 31)));
}

LOCKSTEP_FORMULA float value_of_key(std::uint32_t key) noexcept {
  return bit_cast<float>(key ^ (0x80000000U | ((key >> 31) - 1U)));
}

/// `std::bit_width`, below 2^53.
LOCKSTEP_FORMULA int bits_in(std::int64_t number) noexcept {
  const auto exponent = bit_cast<std::int64_t>(static_cast<double>(number)) >> 52;
  return number == 0 ? 0 : static_cast<int>(exponent) - 1022;
}

/// Finds the greatest value such that the values at or above it have a wanted count or mass. If
/// there is none, it finds the least value. While it is open, add each value that it holds to that
/// value's bin, and narrow it. With `most_bits` that takes at most three passes.
class threshold_search {
 public:
  static constexpr int most_bits = 11;
  static constexpr int most_bins = 1 << most_bits;

  /// Both ends are included.
  LOCKSTEP_FORMULA threshold_search(float low, float high, int bits = most_bits) noexcept
      : bits_(bits) {
    limit_to(key_of(low), key_of(high));
  }

  [[nodiscard]] LOCKSTEP_FORMULA bool is_open() const noexcept { return low_ < high_; }
  /// Once it is closed, both are the answer.
  [[nodiscard]] LOCKSTEP_FORMULA float low() const noexcept { return value_of_key(low_); }
  [[nodiscard]] LOCKSTEP_FORMULA float high() const noexcept { return value_of_key(high_); }

  [[nodiscard]] LOCKSTEP_FORMULA bool holds(std::uint32_t key) const noexcept {
    return high_ - key <= high_ - low_;
  }
  /// The largest values come first.
  [[nodiscard]] LOCKSTEP_FORMULA int bin_of(std::uint32_t key) const noexcept {
    return static_cast<int>((high_ - key) >> shift_);
  }
  [[nodiscard]] LOCKSTEP_FORMULA int bins() const noexcept { return bin_of(low_) + 1; }

  /// Keeps the bin that reaches `wanted`. The result's `left` is what the next pass must reach.
  template <class Team, class Integer>
  LOCKSTEP_FORMULA crossing narrow(const Team& team, const Integer* histogram,
                                   sum_target wanted) noexcept {
    const crossing found = find_crossing(team, bins(), wanted, [&](std::int64_t bin) {
      return static_cast<double>(histogram[bin]);
    });
    const std::uint32_t high =
        high_ - (static_cast<std::uint32_t>(greater<std::int64_t>(found.index, 0)) << shift_);
    limit_to(high - lesser(high - low_, (1U << shift_) - 1), high);
    return found;
  }

  /// Drops the keys outside [low, high], for a caller who saw that no value has them.
  LOCKSTEP_FORMULA void limit_to(std::uint32_t low, std::uint32_t high) noexcept {
    low_ = greater(low_, low);
    high_ = lesser(high_, high);
    shift_ = greater(bits_in(high_ - low_) - bits_, 0);
  }

 private:
  std::uint32_t low_ = 0;
  std::uint32_t high_ = UINT32_MAX;
  int bits_;
  int shift_ = 0;
};

}  // namespace lockstep::detail
