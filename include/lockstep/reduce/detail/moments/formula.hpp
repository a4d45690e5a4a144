// The math of the mean and variance, for the CPU and the GPU. Each row is summed in float around a
// pivot, and the rows are added exactly.
#pragma once

#include <cmath>

#include "lockstep/exec/detail/skeletons/rows.hpp"
#include "lockstep/reduce/detail/moments/power_sums.hpp"

namespace lockstep::detail {

/// Adds a distance from a pivot to slot `first`, and its square to the next.
template <class Token, class V>
LOCKSTEP_FORMULA void add_shifted(const Token& token, int first, const V& distance) noexcept {
  token.add(first, distance);
  token.add(first + 1, distance * distance);
}

struct shifted_sums_formula : token_formula {
  static constexpr int sums = 2;
  float pivot;
  float scale;  ///< A power of two.

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    add_shifted(token, 0, fma(token.read(0), scale, -pivot * scale));
  }
};

/// The shifted sums of a row's first input. The pivot is the first value, or the row's mean if that
/// value is too far from it.
template <class Row>
LOCKSTEP_FORMULA shifted_sums shifted_sums_of(const Row& row) noexcept {
  const auto scaled = [&](float pivot, double scale) LOCKSTEP_INLINE_LAMBDA {
    const auto totals = row.map(shifted_sums_formula{{}, pivot, static_cast<float>(scale)});
    return shifted_sums{row.live(), pivot, totals.sum[0] / scale, totals.sum[1] / (scale * scale)};
  };
  // The results are not const, or g++ 12 copies them through the stack, which stalls each row.
  // The squares are floats, so a spread near either end of float's range is scaled toward 1.
  const auto around = [&](float pivot) LOCKSTEP_INLINE_LAMBDA {
    shifted_sums plain = scaled(pivot, 1);
    if (std::isinf(plain.squares)) return scaled(pivot, 0x1p-70);
    return plain.squares < 1e-24 && std::abs(pivot) < 1e-4F ? scaled(pivot, 0x1p96) : plain;
  };
  shifted_sums first_try = around(row.input(0, 0));
  return first_try.pivot_is_far() ? around(static_cast<float>(first_try.mean())) : first_try;
}

/// The row program that adds each row to a `moments_accumulator`.
struct moments_program {
  using accumulator = moments_accumulator;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& all) const noexcept {
    shifted_sums own = shifted_sums_of(row);
    if (!row.is_leader()) return;
    all.sums.values.add(own);
    all.sums.count += row.live();
  }
};

}  // namespace lockstep::detail
