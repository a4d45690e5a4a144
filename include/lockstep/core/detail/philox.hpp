// Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (2011).
#pragma once

#include <cstdint>

#include "lockstep/core/detail/portable.hpp"

namespace lockstep::detail {

/// The first two words of the block for a counter and a key. Of each pair, the low half comes
/// first.
LOCKSTEP_PORTABLE constexpr std::uint64_t philox(std::uint64_t first, std::uint64_t second,
                                                 std::uint64_t key) noexcept {
  constexpr std::uint64_t half = 0xffffffffU;
  std::uint64_t key_low = key & half;
  std::uint64_t key_high = key >> 32;
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t of_first = 0xd2511f53U * (first & half);
    const std::uint64_t of_second = 0xcd9e8d57U * (second & half);
    first = (of_second >> 32 ^ first >> 32 ^ key_low) | of_second << 32;
    second = (of_first >> 32 ^ second >> 32 ^ key_high) | of_first << 32;
    key_low = (key_low + 0x9e3779b9U) & half;
    key_high = (key_high + 0xbb67ae85U) & half;
  }
  return first;
}

/// Uniform over (0, 1), from the leading 52 bits.
LOCKSTEP_PORTABLE constexpr double fraction_from(std::uint64_t bits) noexcept {
  return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
}

}  // namespace lockstep::detail
