// Sums over a row's live tokens that cannot overflow, for row programs (skeletons/rows.hpp).
#pragma once

#include <cmath>

#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail {

template <class V>
LOCKSTEP_FORMULA V zero_where_nan(const V& tested, const V& value) noexcept {
  return select(tested != tested, 0.0F, value);  // NOLINT(misc-redundant-expression)
}

/// Sums the first input, or the first less the second.
template <bool Subtracts>
struct sum_formula : token_formula {
  static constexpr int sums = 1;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.add(0, Subtracts ? token.read(0) - token.read(1) : token.read(0));
  }
};

/// The same times `scale`, at which the 1024 terms of a float sum cannot overflow.
struct scaled_sum_formula : token_formula {
  static constexpr int sums = 1;
  static constexpr float scale = 0x1p-12F;
  bool subtracts;
  int skipped_nan = -1;  ///< A token at which this input is NaN adds nothing.

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto first = token.read(0) * float{scale};
    const auto term = subtracts ? first - token.read(1) * float{scale} : first;
    token.add(0, skipped_nan < 0 ? term : zero_where_nan(token.read(skipped_nan), term));
  }
};

template <bool Subtracts = false, class Row>
LOCKSTEP_PORTABLE double sum_of_row(const Row& row) noexcept {
  const double sum = row.map(sum_formula<Subtracts>{}).sum[0];
  if (std::isfinite(sum)) return sum;
  return row.map(scaled_sum_formula{{}, Subtracts}).sum[0] / double{scaled_sum_formula::scale};
}

template <class Row>
LOCKSTEP_PORTABLE double sum_of_differences(const Row& row) noexcept {
  return sum_of_row</*Subtracts=*/true>(row);
}

/// The same without the tokens at which the input `skipped_nan` is NaN, unless that is negative.
template <class Row>
LOCKSTEP_PORTABLE double sum_of_differences(const Row& row, int skipped_nan) noexcept {
  if (skipped_nan < 0) return sum_of_differences(row);
  return row.map(scaled_sum_formula{{}, true, skipped_nan}).sum[0] /
         double{scaled_sum_formula::scale};
}

}  // namespace lockstep::detail
