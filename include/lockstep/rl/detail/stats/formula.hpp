// The counts that every kernel with statistics adds for a row.
#pragma once

#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail {

/// Adds a row to the `batch_counts` of a statistics accumulator.
template <class Accumulator, class Row>
LOCKSTEP_PORTABLE void count_row(Accumulator& all, const Row& row,
                                 const flagged_tokens& non_finite) noexcept {
  all.sums.counts.tokens += row.live();
  all.sums.counts.rows += 1;
  if (non_finite.count == 0) return;
  all.sums.counts.non_finite += non_finite.count;
  all.maxima.non_finite.include(row.place().index, row.span().first + non_finite.first);
}

}  // namespace lockstep::detail
