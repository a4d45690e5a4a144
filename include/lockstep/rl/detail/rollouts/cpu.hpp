// Makes the table of all ranks' rollouts, on any executor. The CPU matches its rows by a hash
// table.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "lockstep/core/detail/digest.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/reduce/detail/all_gather_records.hpp"
#include "lockstep/rl/detail/rollouts/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

LOCKSTEP_LAZY
void match_rollouts(const call_info& call, cpu_engine& engine, const rollout_table& table) {
  constexpr std::int64_t none = -1;
  const auto buckets = static_cast<std::int64_t>(std::bit_ceil(to_size(2 * table.total + 1)));
  workspace_scope scope(call, engine.workspace);
  auto* const first_row = scope.take<std::int64_t>(buckets);
  std::fill_n(first_row, buckets, none);
  for (std::int64_t row = 0; row < table.total; ++row) {
    const std::int64_t id = table.rows[row].id;
    std::int64_t at = digest().add(id).add(0).value() & (buckets - 1);
    while (first_row[at] != none && table.rows[first_row[at]].id != id)
      at = (at + 1) & (buckets - 1);
    if (first_row[at] == none) first_row[at] = row;
    table.matches[row] = {first_row[at], 0};
    table.matches[first_row[at]].tokens += table.rows[row].live;
  }
  for (std::int64_t row = 0; row < table.total; ++row)
    table.matches[row] = table.matches[table.matches[row].first_row];
}

template <class Engine>
void match_rollouts(const call_info& call, Engine& engine, const rollout_table& table) {
  for_each_index(call, engine, table.total, match_by_search{table});
}

/// Rank r has `counts[r]` rows. `live` has this rank's rows' live tokens, or is null.
template <class Engine>
rollout_table gather_rollouts(const collective_call& coll, Engine& engine, workspace_scope& scope,
                              const std::vector<std::int64_t>& counts, const token_array& ids,
                              const std::int64_t* live) {
  const std::int64_t total = count_before(counts, coll.size());
  const rollout_table table{scope.take<rollout_row>(total), scope.take<rollout_match>(total),
                            total};
  for_each_index(coll.call(), engine, counts[to_size(coll.rank())],
                 write_rollout_row{table.rows + count_before(counts, coll.rank()), ids, live});
  all_gather_records(coll, engine, table.rows, counts);
  match_rollouts(coll.call(), engine, table);
  return table;
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
