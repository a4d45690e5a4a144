// Finding the k-th largest value, or where the largest reach some mass, with maps and no sort.
#pragma once

#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail {

/// What one pass finds out about a pivot.
struct pivot_sides {
  double above;  ///< The count or mass of the values above it.
  float least_above;
  float greatest_rest;
};

/// Gathers `least_above` into range 0, and `greatest_rest` into range 1.
template <class Token, class V>
LOCKSTEP_FORMULA void gather_pivot_sides(const Token& token, const V& value, float pivot) noexcept {
  constexpr auto nothing = static_cast<float>(not_a_number);
  token.range(0, select(value > pivot, value, nothing));
  token.range(1, select(value > pivot, nothing, value));
}

/// Finds the greatest value such that the values at or above it have a count or mass of `wanted`.
/// If there is none, it ends at `low`.
/// Each pass halves the interval and shrinks it to the values inside, so there are about as many
/// passes as bits that tell those apart.
struct threshold_search {
  float low;    ///< Both ends are finite, and among the values.
  float value;  ///< The upper end, and at last the answer.
  double wanted;
  double above = 0;  ///< The count or mass of the values above `value`.

  [[nodiscard]] LOCKSTEP_FORMULA bool is_open() const noexcept { return low < value; }

  [[nodiscard]] LOCKSTEP_FORMULA float pivot() const noexcept {
    const float middle = low / 2 + value / 2;
    return middle > low && middle < value ? middle : low;
  }

  LOCKSTEP_FORMULA void narrow(const pivot_sides& sides) noexcept {
    if (sides.above >= wanted) {
      low = sides.least_above;
    } else {
      value = sides.greatest_rest;
      above = sides.above;
    }
  }
};

}  // namespace lockstep::detail
