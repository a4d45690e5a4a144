// Size arithmetic in 64 bits that throws instead of wrapping.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/core/detail/call_info.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_COLD [[noreturn]] void refuse_overflow(const call_info& call, std::int64_t left,
                                                     const char* sign, std::int64_t right);

constexpr std::int64_t checked_add(const call_info& call, std::int64_t left, std::int64_t right) {
  if (right > 0 && left > INT64_MAX - right) refuse_overflow(call, left, " + ", right);
  return left + right;
}

/// For factors that are not negative.
constexpr std::int64_t checked_multiply(const call_info& call, std::int64_t left,
                                        std::int64_t right) {
  const bool both_small = ((left | right) >> 31) == 0;  // Spares nearly every call the division.
  if (!both_small && right > 0 && left > INT64_MAX / right) {
    refuse_overflow(call, left, " x ", right);
  }
  return left * right;
}

LOCKSTEP_PORTABLE constexpr std::int64_t ceil_div(std::int64_t value,
                                                  std::int64_t divisor) noexcept {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

constexpr std::int64_t checked_round_up(const call_info& call, std::int64_t value,
                                        std::int64_t multiple) {
  return checked_multiply(call, ceil_div(value, multiple), multiple);
}

/// A count that is known not to be negative, as the standard library wants it.
constexpr std::size_t to_size(std::int64_t count) noexcept {
  return static_cast<std::size_t>(count);
}

}  // namespace lockstep::detail

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/core/detail/checked_size_impl.hpp"
#endif
