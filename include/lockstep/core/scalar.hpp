// The types of scalar arguments. They convert, so that no caller meets a narrowing error in braces.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>

#include "lockstep/core/dtype.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep {

/// A real argument, given as any number.
class real {
 public:
  template <element Number>
  constexpr real(Number number) noexcept : value_(static_cast<double>(number)) {}
  constexpr operator double() const noexcept { return value_; }

 private:
  double value_;
};

/// A whole argument, given as any integer. Unsigned values saturate at 2^63 - 1, never wrap.
class integer {
 public:
  template <class Number>
    requires std::integral<Number> || (std::is_enum_v<Number> && std::is_convertible_v<Number, int>)
  constexpr integer(Number number) noexcept : value_(static_cast<std::int64_t>(number)) {
    if (std::is_unsigned_v<Number> && value_ < 0) value_ = std::numeric_limits<std::int64_t>::max();
  }
  constexpr operator std::int64_t() const noexcept { return value_; }

 private:
  std::int64_t value_;
};

/// A yes-or-no argument, given as a bool or any integer.
class flag {
 public:
  template <std::integral Number>
  constexpr flag(Number number) noexcept : value_(number != Number{}) {}
  constexpr operator bool() const noexcept { return value_; }

 private:
  bool value_;
};

namespace detail {

/// Returns `value` if it lies in [low, high], which NaN does not.
inline double require_between(const call_info& call, const char* name, double value, double low,
                              double high, const char* wanted) {
  if (!(value >= low && value <= high)) call.refuse(name, text(value), text("give ", wanted));
  return value;
}

inline double require_finite(const call_info& call, const char* name, double value) {
  return require_between(call, name, value, -largest_float, largest_float, "a finite number");
}

inline double require_non_negative(const call_info& call, const char* name, double value) {
  return require_between(call, name, value, 0, largest_float, "a finite number, 0 or more");
}

inline double require_positive(const call_info& call, const char* name, double value) {
  return require_between(call, name, value, std::numeric_limits<float>::min(), largest_float,
                         "a finite number above 0");
}

inline double require_fraction(const call_info& call, const char* name, double value) {
  return require_between(call, name, value, 0, 1, "a number from 0 to 1");
}

/// An optional bound as kernels take it: infinity stands for none.
inline float require_limit(const call_info& call, const char* name, std::optional<real> limit) {
  return static_cast<float>(require_between(call, name, limit.value_or(infinity), 0, infinity,
                                            "0 or more, or std::nullopt for no limit"));
}

constexpr std::int64_t require_at_least(const call_info& call, const char* name, std::int64_t value,
                                        std::int64_t least) {
  if (value < least) call.refuse(name, text(value), text("give ", least, " or more"));
  return value;
}

}  // namespace detail
}  // namespace lockstep
