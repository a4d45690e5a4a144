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

/// The first try at a row's shifted sums, around its first value.
template <class Row>
LOCKSTEP_FORMULA shifted_sums_formula around_first_value(const Row& row) noexcept {
  return {{}, row.input(0, 0), 1};
}

/// The shifted sums of a row's first input, from the totals of `around_first_value`. The pivot
/// becomes the row's mean if that value is too far from it.
template <class Row>
LOCKSTEP_FORMULA shifted_sums
shifted_sums_of(const Row& row, const row_totals<shifted_sums_formula>& first_totals) noexcept {
  const auto scaled = [&](float pivot, double scale) LOCKSTEP_INLINE_LAMBDA {
    const auto totals = row.map(shifted_sums_formula{{}, pivot, static_cast<float>(scale)});
    return shifted_sums{row.live(), pivot, totals.sum[0] / scale, totals.sum[1] / (scale * scale)};
  };
  // The results are not const, or g++ 12 copies them through the stack, which stalls each row.
  // The squares are floats, so a spread near either end of float's range is scaled toward 1.
  const auto in_range = [&](shifted_sums plain) LOCKSTEP_INLINE_LAMBDA {
    const auto pivot = static_cast<float>(plain.pivot);
    if (std::isinf(plain.squares)) return scaled(pivot, 0x1p-70);
    return plain.squares < 1e-24 && std::abs(pivot) < 1e-4F ? scaled(pivot, 0x1p96) : plain;
  };
  shifted_sums first_try =
      in_range({row.live(), row.input(0, 0), first_totals.sum[0], first_totals.sum[1]});
  return first_try.pivot_is_far() ? in_range(scaled(static_cast<float>(first_try.mean()), 1))
                                  : first_try;
}

template <class Row>
LOCKSTEP_FORMULA shifted_sums shifted_sums_of(const Row& row) noexcept {
  return shifted_sums_of(row, row.map(around_first_value(row)));
}

/// The row program that adds each row to a `moments_accumulator`.
struct moments_program {
  using accumulator = moments_accumulator;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& all) const noexcept {
    const shifted_sums_formula formula = formula_for(row);
    finish(row, formula, row.map(formula), all);
  }

  template <class Row>
  LOCKSTEP_FORMULA static shifted_sums_formula formula_for(const Row& row) noexcept {
    return around_first_value(row);
  }

  template <class Row>
  LOCKSTEP_FORMULA static void finish(const Row& row, const shifted_sums_formula& /*formula*/,
                                      const row_totals<shifted_sums_formula>& totals,
                                      accumulator& all) noexcept {
    shifted_sums own = shifted_sums_of(row, totals);
    if (!row.is_leader()) return;
    all.sums.values.add(own);
    all.sums.count += row.live();
  }
};

}  // namespace lockstep::detail
