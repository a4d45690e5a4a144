// How row programs learn about the whole of a row that may be cut (skeletons/pieces.hpp). For a row
// that is not, each function gives the row's own numbers.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail {

struct whole_row_counts {
  std::int64_t live = 0;
  bool ends_here = true;  ///< This piece has the last live token, and so stands for the row.
};

LOCKSTEP_FORMULA whole_row_counts count_pieces(const row_pieces& pieces,
                                               std::int64_t row) noexcept {
  whole_row_counts whole;
#if defined(__CUDA_ARCH__)
#pragma unroll 1
#endif
  for (int at = 0; at < pieces.count(); ++at) {
    const std::int64_t live = pieces.record(0, at, row).span.live;
    whole.live += live;
    if (live > 0) whole.ends_here = at == pieces.position();
  }
  return whole;
}

/// Every rank adds in the same order, and so gets the same bits.
LOCKSTEP_FORMULA piece_sums sum_pieces(const row_pieces& pieces, int round,
                                       std::int64_t row) noexcept {
  piece_sums total;
#if defined(__CUDA_ARCH__)
#pragma unroll 1
#endif
  for (int at = 0; at < pieces.count(); ++at) {
    const piece_sums& own = pieces.record(round, at, row).sums;
    total = {total.first + own.first, total.second + own.second, total.third + own.third};
  }
  return total;
}

/// In round 0 only the piece itself is known.
template <class Row>
LOCKSTEP_FORMULA whole_row_counts whole_of(const Row& row) noexcept {
  if (!row.pieces().is_cut() || row.pieces().round == 0) return {row.live()};
  return count_pieces(row.pieces(), row.place().index);
}

/// Leaves this round's record of the piece.
template <class Row>
LOCKSTEP_FORMULA void record_piece(const Row& row, const piece_sums& sums) noexcept {
  const row_pieces& pieces = row.pieces();
  if (!row.is_leader()) return;
  pieces.record(pieces.round, pieces.position(), row.place().index) = {row.place().length,
                                                                       row.span(), sums};
}

/// Sets `total` to the sum of `measure()` over the row's pieces, which are recorded in `round`. In
/// that round it returns false, and the program must return.
template <class Row, class Measure>
LOCKSTEP_FORMULA bool add_up(const Row& row, int round, piece_sums& total,
                             const Measure& measure) noexcept {
  const bool is_recorded = round < row.pieces().recorded_rounds;
  if (is_recorded && round < row.pieces().round) {
    total = sum_pieces(row.pieces(), round, row.place().index);
    return true;
  }
  total = measure();
  if (is_recorded) record_piece(row, total);
  return !is_recorded;
}

/// Round 0 for the programs that record nothing themselves.
struct record_span_program {
  using accumulator = no_accumulator;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(const Row& row, accumulator& /*sums*/) const noexcept {
    record_piece(row, {});
  }
};

/// Gives each piece of this launch the record of one with no live token, which no program visits.
struct clear_record {
  row_layout rows;
  row_pieces pieces;

  LOCKSTEP_FORMULA void operator()(std::int64_t row) const noexcept {
    pieces.record(pieces.round, pieces.position(), row) = {pieces.piece_of(rows[row]).length};
  }
};

}  // namespace lockstep::detail
