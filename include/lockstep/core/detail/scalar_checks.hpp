// Range checks of scalar arguments. Each returns the value, or throws `argument_error`.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "lockstep/core/detail/call_info.hpp"
#include "lockstep/core/scalar.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_COLD [[noreturn]] void refuse_real(const call_info& call, const char* name,
                                                 double value, const char* wanted) {
  call.refuse(name, text(value), text("give ", wanted));
}

LOCKSTEP_LAZY_COLD [[noreturn]] void refuse_below(const call_info& call, const char* name,
                                                  std::int64_t value, std::int64_t least) {
  call.refuse(name, text(value), text("give ", least, " or more"));
}

/// Returns `value` if it lies in [low, high], which NaN does not.
inline double require_between(const call_info& call, const char* name, double value, double low,
                              double high, const char* wanted) {
  if (!(value >= low && value <= high)) refuse_real(call, name, value, wanted);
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
  if (value < least) refuse_below(call, name, value, least);
  return value;
}

}  // namespace lockstep::detail
