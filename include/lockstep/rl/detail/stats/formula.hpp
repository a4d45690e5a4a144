// The counts that every kernel with statistics adds for a row.
#pragma once

#include <cmath>

#include "lockstep/exec/detail/skeletons/rows.hpp"
#include "lockstep/rl/detail/context/formula.hpp"

namespace lockstep::detail {

/// The tokens of a row that count as not finite. Finite inputs can overflow too, in a term or in
/// the CPU's float sum of the terms. If no token was flagged for that, the row's first stands for
/// it.
template <class Formula>
LOCKSTEP_FORMULA flagged_tokens non_finite_of(const row_totals<Formula>& totals,
                                              bool overflows = false) noexcept {
  if (totals.flagged.count > 0) return totals.flagged;
  double all_sums = 0;
#if !defined(__CUDACC__) && !defined(__clang__)
#pragma GCC unroll 8  // So that the totals stay in registers.
#endif
  for (int i = 0; i < Formula::sums; ++i) all_sums += totals.sum[i];
  return overflows || !std::isfinite(all_sums) ? flagged_tokens{1, 0} : flagged_tokens{};
}

/// Adds a row to the `batch_counts` of a statistics accumulator.
template <class Accumulator, class Row>
LOCKSTEP_PORTABLE void count_row(Accumulator& all, const Row& row,
                                 const flagged_tokens& non_finite) noexcept {
  all.sums.counts.tokens += row.live();
  all.sums.counts.rows += whole_of(row).ends_here ? 1 : 0;
  if (non_finite.count == 0) return;
  all.sums.counts.non_finite += non_finite.count;
  const std::int64_t first = row.pieces().half * row.place().length + row.span().first;
  all.maxima.non_finite.include(row.place().index, first + non_finite.first);
}

}  // namespace lockstep::detail
