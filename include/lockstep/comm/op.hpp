// The reduction operators of `all_reduce` and the other reducing collectives.
#pragma once

#include <cstdint>
#include <string_view>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// How the ranks' elements combine. Every rank gets the same bits. Except on NCCL, they are taken
/// in rank order, so the bits repeat in every run, and bf16 and f16 accumulate in float.
enum class op : std::uint8_t {
  sum,          ///< Integers wrap around. For bool: any.
  mean,         ///< It never overflows. Integers are truncated toward zero. For bool: all.
  min,          ///< NaN wins.
  max,          ///< NaN wins.
  product,      ///< Integers wrap around. For bool: all.
  logical_and,  ///< 1 where no rank's element is zero, else 0.
  logical_or,   ///< 1 where some rank's element is not zero, else 0.
};

/// The name that messages use, such as "sum".
constexpr std::string_view name_of(op reduction) noexcept {
  constexpr std::string_view names[] = {"sum",     "mean",        "min",       "max",
                                        "product", "logical_and", "logical_or"};
  return names[static_cast<int>(reduction)];
}

}  // namespace lockstep
