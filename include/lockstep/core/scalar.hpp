// The types of scalar arguments. They convert, so that no caller meets a narrowing error in braces.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "lockstep/core/dtype.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep {

/// A real argument, given as any number.
class real {
 public:
  template <detail::scalar_number Number>
  constexpr real(Number number) noexcept : value_(static_cast<double>(number)) {}
  constexpr operator double() const noexcept { return value_; }

 private:
  double value_;
};

/// An integer argument, given as any integer type. Unsigned values saturate at 2^63 - 1, never
/// wrap.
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

}  // namespace lockstep
