// The few parts of the standard library that portable code needs, in a form that kernels can call.
#pragma once

#include <cstddef>
#include <limits>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

/// False while nvcc compiles for the GPU. It would check the CPU's use of portable templates there
/// too, and refuse the SIMD calls in them.
#if defined(__CUDA_ARCH__)
constexpr bool compiling_for_host = false;
#else
constexpr bool compiling_for_host = true;
#endif

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
inline constexpr double largest_float = std::numeric_limits<float>::max();

template <class To, class From>
LOCKSTEP_FORMULA constexpr To bit_cast(const From& from) noexcept {
  return __builtin_bit_cast(To, from);
}

/// `std::min` and `std::max`. Both give `a` if either is NaN.
template <class T>
LOCKSTEP_FORMULA constexpr T lesser(T a, T b) noexcept {
  return b < a ? b : a;
}
template <class T>
LOCKSTEP_FORMULA constexpr T greater(T a, T b) noexcept {
  return a < b ? b : a;
}

/// `std::clamp`. NaN stays NaN.
template <class T>
LOCKSTEP_FORMULA constexpr T clamp_between(T value, T low, T high) noexcept {
  return lesser(greater(value, low), high);
}

/// `std::array`.
template <class T, int Count>
struct fixed_array {
  T items[std::size_t{Count}];

  LOCKSTEP_FORMULA constexpr T& operator[](int at) noexcept { return items[at]; }
  LOCKSTEP_FORMULA constexpr const T& operator[](int at) const noexcept { return items[at]; }
};

}  // namespace lockstep::detail
