// The loop bodies that find which of the job's rows are one rollout, for any executor.
#pragma once

#include <cstdint>

#include "lockstep/rl/detail/count_tokens/types.hpp"
#include "lockstep/tensor/detail/rows.hpp"

namespace lockstep::detail {

/// What the ranks all-gather.
struct rollout_row {
  std::int64_t id;
  std::int64_t live;
};

/// A row's rollout.
struct rollout_match {
  std::int64_t first_row;
  std::int64_t tokens;
};

/// Every rank's rows, in rank order.
struct rollout_table {
  rollout_row* rows = nullptr;
  rollout_match* matches = nullptr;
  std::int64_t total = 0;

  /// False for a row whose rollout has an earlier one. An empty table has none.
  [[nodiscard]] LOCKSTEP_FORMULA bool is_first(std::int64_t row) const noexcept {
    return matches == nullptr || matches[row].first_row == row;
  }
};

struct write_rollout_row {
  rollout_row* own;
  token_array ids;
  const std::int64_t* live;  ///< It may be null.

  LOCKSTEP_FORMULA void operator()(std::int64_t row) const noexcept {
    own[row] = {ids.index_at(whole_row(row), 0), live == nullptr ? 0 : live[row]};
  }
};

/// On a device each row looks through them all, which takes no hash table and no sort.
struct match_by_search {
  rollout_table table;

  LOCKSTEP_FORMULA void operator()(std::int64_t row) const noexcept {
    const std::int64_t id = table.rows[row].id;
    rollout_match found{row, 0};
    for (std::int64_t other = 0; other < table.total; ++other) {
      if (table.rows[other].id != id) continue;
      found = {lesser(found.first_row, other), found.tokens + table.rows[other].live};
    }
    table.matches[row] = found;
  }
};

/// One thread runs it.
struct write_rollout_count {
  rollout_table table;
  count_accumulator* counted;

  LOCKSTEP_FORMULA void operator()(std::int64_t /*only*/) const noexcept {
    count_accumulator all;
    for (std::int64_t row = 0; row < table.total; ++row) {
      all.sums.tokens += table.rows[row].live;
      all.sums.rows += table.is_first(row) && table.matches[row].tokens > 0 ? 1 : 0;
    }
    *counted = all;
  }
};

struct write_rollout_tokens {
  const rollout_match* own;
  token_array out;

  LOCKSTEP_FORMULA void operator()(std::int64_t row) const noexcept {
    out.set_integer(whole_row(row), 0, own[row].tokens);
  }
};

}  // namespace lockstep::detail
