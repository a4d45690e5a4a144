// Group advantages on the CPU: a hash table of this rank's groups, and passes over all ranks' rows.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <new>

#include "lockstep/core/detail/digest.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/rl/detail/group_advantages/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

template <on_cpu Engine>
void compute_group_advantages(const call_info& call, Engine& engine, const groups_params& params) {
  constexpr std::int64_t none = -1;
  const auto buckets = static_cast<std::int64_t>(std::bit_ceil(to_size(2 * params.count + 1)));
  workspace_scope scope(call, engine.workspace);
  // A bucket holds this rank's first row with some group id. `sums_index` gives each row's index in
  // `sums`.
  auto* const first_row = scope.take<std::int64_t>(buckets + params.total);
  std::int64_t* const sums_index = first_row + buckets;
  auto* const sums = scope.take<group_sums>(params.count);
  std::fill_n(first_row, buckets, none);
  std::int64_t groups = 0;
  const auto place = [&](std::int64_t row, bool is_own) {
    const std::int64_t id = params.all[row].group;
    std::int64_t at = digest().add(id).add(0).value() & (buckets - 1);
    while (first_row[at] != none && params.all[first_row[at]].group != id)
      at = (at + 1) & (buckets - 1);
    if (first_row[at] != none) return sums_index[first_row[at]];
    if (!is_own) return none;
    first_row[at] = row;
    new (sums + groups) group_sums;
    return groups++;
  };
  const std::int64_t end = params.first + params.count;
  for (std::int64_t row = params.first; row < end; ++row) sums_index[row] = place(row, true);
  for (std::int64_t row = 0; row < params.total; ++row) {
    if (row < params.first || row >= end) sums_index[row] = place(row, false);
  }

  group_sums batch;
  for (int pass = 0; pass < group_sums::passes; ++pass) {
    for (std::int64_t row = 0; row < params.total; ++row) {
      if (sums_index[row] != none) sums[sums_index[row]].add(pass, params.counted_score(row));
      if (params.scale == group_scale::batch) batch.add(pass, params.counted_score(row));
    }
    for (std::int64_t group = 0; group < groups; ++group) sums[group].finish(pass);
    batch.finish(pass);
  }
  for (std::int64_t row = 0; row < params.count; ++row)
    params.write(row, sums[sums_index[params.first + row]], batch);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
