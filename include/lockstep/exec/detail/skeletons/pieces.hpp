// What a row program (rows.hpp) knows when its row is one piece of a row that is cut across ranks.
//
// The program then runs in *rounds*. In each but the last it has no outputs, and leaves a record of
// its piece, which the ranks all-gather. rl/detail/context/ runs the rounds.
#pragma once

#include <cstdint>

#include "lockstep/tensor/detail/rows.hpp"

namespace lockstep::detail {

/// A row from its first live token to its last. Lanes count from `first`, so padding on either side
/// cannot change the order of a sum.
struct live_span {
  std::int64_t first = 0;
  std::int64_t length = 0;
  std::int64_t live = 0;  ///< Fewer than `length` if the row has holes.
};

/// The numbers that a program records in one round.
struct piece_sums {
  double first = 0;
  double second = 0;
  double third = 0;
};

struct piece_record {
  std::int64_t length;
  live_span span = {};
  piece_sums sums = {};
};

/// The defaults describe whole rows. A piece's *position* is its number along the whole row.
struct row_pieces {
  static constexpr int last_round = INT32_MAX;

  piece_record* records = nullptr;  ///< By round, rank, half and row.
  std::int64_t rows = 0;
  int ranks = 1;
  int rank = 0;
  int halves = 1;  ///< 2 in zigzag, where a launch runs one `half` of each local row.
  int half = 0;
  int recorded_rounds = 0;  ///< How many rounds the program itself records.
  int round = last_round;

  [[nodiscard]] LOCKSTEP_FORMULA bool is_cut() const noexcept { return records != nullptr; }
  [[nodiscard]] LOCKSTEP_FORMULA bool is_last_round() const noexcept { return round == last_round; }
  [[nodiscard]] LOCKSTEP_FORMULA int count() const noexcept { return ranks * halves; }
  [[nodiscard]] LOCKSTEP_FORMULA int position() const noexcept {
    return half == 0 ? rank : count() - 1 - rank;
  }

  [[nodiscard]] LOCKSTEP_FORMULA piece_record& record(int of_round, int at,
                                                      std::int64_t row) const noexcept {
    const int slot = at < ranks ? at * halves : (count() - 1 - at) * halves + 1;
    return records[(std::int64_t{of_round} * count() + slot) * rows + row];
  }

  /// This launch's piece of a local row.
  [[nodiscard]] LOCKSTEP_FORMULA row_span piece_of(const row_span& row) const noexcept {
    if (halves == 1) return row;
    const std::int64_t middle = row.length / 2;
    return {row.index, row.start + half * middle, half == 0 ? middle : row.length - middle};
  }
};

}  // namespace lockstep::detail
