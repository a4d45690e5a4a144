// The response mask as a running count of end tokens, which is how a device computes it for one
// turn, and what the last of several turns decides.
#pragma once

#include <cstdint>

#include "lockstep/tensor/detail/rows.hpp"

namespace lockstep::detail {

/// Columns of a row of several turns.
struct last_turn {
  std::int64_t end = 0;        ///< After the model's last token.
  std::int64_t end_token = 0;  ///< The last turn's first, or `end`.
  std::int64_t attended =
      0;  ///< After the last token of the attention mask, or no more than `end`.

  [[nodiscard]] LOCKSTEP_FORMULA bool has_ended() const noexcept {
    return end_token < end && attended <= end;
  }
  /// The mask is 0 from here on.
  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t kept() const noexcept {
    return has_ended() ? end_token + 1 : end;
  }
};

struct response_params {
  static constexpr int most_ends = 16;

  token_array tokens;
  token_array mask;
  token_array lengths;
  token_array ended;
  token_array generated;
  token_array attention;
  fixed_array<std::int64_t, most_ends> ends = {};
  int end_count = 0;

  [[nodiscard]] LOCKSTEP_FORMULA bool is_end(std::int64_t token) const noexcept {
    for (int at = 0; at < end_count; ++at) {
      if (token == ends[at]) return true;
    }
    return false;
  }

  LOCKSTEP_FORMULA void finish(const row_span& row, const last_turn& turn) const noexcept {
    lengths.set_integer(whole_row(row.index), 0,
                        turn.attended > turn.end ? turn.attended : turn.kept());
    ended.set_integer(whole_row(row.index), 0, turn.has_ended() ? 1 : 0);
  }

  // For `for_each_counted`.
  [[nodiscard]] LOCKSTEP_FORMULA bool counts(const row_span& row,
                                             std::int64_t column) const noexcept {
    return is_end(tokens.index_at(row, column));
  }
  LOCKSTEP_FORMULA void visit(const row_span& row, std::int64_t column, bool is_an_end,
                              std::int64_t seen) const noexcept {
    mask.set_integer(row, column, seen == (is_an_end ? 1 : 0) ? 1 : 0);
    if (is_an_end && seen == 1) lengths.set_integer(whole_row(row.index), 0, column + 1);
  }
  LOCKSTEP_FORMULA void finish(const row_span& row, std::int64_t seen) const noexcept {
    if (seen == 0) lengths.set_integer(whole_row(row.index), 0, row.length);
    ended.set_integer(whole_row(row.index), 0, seen > 0 ? 1 : 0);
  }
};

}  // namespace lockstep::detail
