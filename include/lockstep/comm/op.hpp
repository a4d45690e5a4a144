#pragma once

#include <cstdint>
#include <string_view>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// How the ranks' elements combine. They are taken in rank order, so every rank gets the same bits,
/// in every run. bf16 and f16 accumulate in float and are rounded once.
enum class op : std::uint8_t {
  sum,          ///< Integers wrap around. For bool: any.
  mean,         ///< It never overflows. Integers are truncated toward zero. For bool: all.
  min,          ///< NaN wins.
  max,          ///< NaN wins.
  product,      ///< Integers wrap around. For bool: all.
  logical_and,  ///< 1 where no rank's element is zero, else 0.
  logical_or,   ///< 1 where some rank's element is not zero, else 0.
};

constexpr std::string_view name_of(op reduction) noexcept {
  constexpr std::string_view names[] = {"sum",     "mean",        "min",       "max",
                                        "product", "logical_and", "logical_or"};
  return names[static_cast<int>(reduction)];
}

namespace detail {

constexpr bool is_logical(op reduction) noexcept { return reduction >= op::logical_and; }

}  // namespace detail
}  // namespace lockstep
