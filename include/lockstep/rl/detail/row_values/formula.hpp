// The sum over a row's tokens, and the broadcast of a row's value to its tokens.
#pragma once

#include <cstdint>

#include "lockstep/core/detail/accumulator.hpp"
#include "lockstep/rl/detail/context/formula.hpp"
#include "lockstep/rl/detail/row_sums.hpp"

namespace lockstep::detail {

struct clear_rows {
  token_array out;

  LOCKSTEP_FORMULA void operator()(std::int64_t row) const noexcept {
    out.set_real(whole_row(row), 0, 0);
  }
};

struct sum_tokens_program {
  using accumulator = no_accumulator;
  token_array out;
  bool mean;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    const double sum = sum_of_row(row);
    if (row.pieces().is_cut()) return record_piece(row, {sum});
    if (row.is_leader()) out.set_real(row.place(), 0, mean_of(sum, mean ? row.live() : 1));
  }
};

/// The last round for cut rows. No program runs where this rank has no live token.
struct write_whole_sums {
  row_pieces pieces;
  token_array out;
  bool mean;

  LOCKSTEP_FORMULA void operator()(std::int64_t row) const noexcept {
    const std::int64_t count = mean ? count_pieces(pieces, row).live : 1;
    out.set_real(whole_row(row), 0, mean_of(sum_pieces(pieces, 0, row).first, count));
  }
};

struct spread_program {
  using accumulator = no_accumulator;
  static constexpr bool streams_from_maps = true;
  token_array values;
  bool mean;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    const double value = values.real_at(row.place(), 0);
    row.map(
        constant_formula{{}, static_cast<float>(mean_of(value, mean ? whole_of(row).live : 1))});
  }
};

}  // namespace lockstep::detail
