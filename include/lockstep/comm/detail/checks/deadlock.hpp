// Finds ranks that wait for each other in different groups, or in sends and receives.
//
// No call ends before all its ranks have entered it. So if each published wait in a cycle shows
// that its rank had not reached the call in which the previous rank waits, none of them can ever go
// on. The proof uses no clock, and holds however old the published waits are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/checks/failure_record.hpp"
#include "lockstep/comm/detail/checks/rank_lines.hpp"

namespace lockstep::detail {

/// How many calls the rank had issued on `channel`, if it lists that.
LOCKSTEP_LAZY_COLD std::optional<std::int64_t> progress_on(const wait_record& wait,
                                                           std::int64_t channel) {
  const auto listed = std::clamp<std::int64_t>(wait.channels, 0, wait_record::most_channels);
  for (std::int64_t i = 0; i < listed; ++i) {
    if (wait.progress[i].channel == channel) return wait.progress[i].sequence;
  }
  return std::nullopt;
}

/// Whether the call of `wait` needs the rank of `other`, which had not reached it.
LOCKSTEP_LAZY_COLD bool waits_for(const wait_record& wait, const wait_record& other) {
  if (wait.partner != everyone && wait.partner != other.rank) return false;
  if (!progress_on(other, wait.group)) return false;
  const auto reached = progress_on(other, wait.call.position.channel);
  // A pair's channel is listed only from its first message on.
  return reached ? *reached < wait.call.position.sequence
                 : other.channels <= std::int64_t{wait_record::most_channels};
}

/// The shortest cycle of waits through `mine`, as a headline and lines; or "" if there is none.
LOCKSTEP_LAZY_COLD std::string explain_deadlock(const wait_record& mine,
                                                const std::vector<wait_record>& waits) {
  // A breadth-first search. Node 0 is `mine`, and node i is `waits[i - 1]`.
  const auto wait_at = [&](int node) -> const wait_record& {
    return node == 0 ? mine : waits[to_size(node - 1)];
  };
  std::vector<int> queue(1);
  std::vector<int> parents(waits.size() + 1, -1);
  for (std::size_t head = 0; head < queue.size(); ++head) {
    int node = queue[head];
    if (node > 0 && waits_for(wait_at(node), mine)) {
      std::string lines;
      std::vector<int> ranks;
      for (int awaited = mine.rank; node >= 0; node = parents[to_size(node)]) {
        const wait_record& wait = wait_at(node);
        lines = text("\n  rank ", wait.rank, " waits for rank ", awaited, " in ",
                     wait.call.numbered(), lines);
        ranks.push_back(awaited = wait.rank);
      }
      return text(rank_list(sorted_ranks(ranks)), " wait for each other in different calls", lines,
                  "\n  Ranks that share several groups must use them in the same order, and a "
                  "send waits for its receive.");
    }
    for (int next = 1; to_size(next) < parents.size(); ++next) {
      if (parents[to_size(next)] >= 0 || wait_at(next).rank == mine.rank) continue;
      if (!waits_for(wait_at(node), wait_at(next))) continue;
      parents[to_size(next)] = node;
      queue.push_back(next);
    }
  }
  return "";
}

/// Follows the chain of waits from `rank`, and returns a line for each. It leaves `rank` at the end
/// of the chain: a rank that, as far as is known, waits for nobody.
LOCKSTEP_LAZY_COLD std::string follow_waits(int& rank, std::vector<wait_record>& waits) {
  std::string lines;
  for (std::size_t i = 0; i < waits.size();) {
    wait_record& wait = waits[i++];
    if (wait.rank != rank || wait.awaited < 0) continue;
    lines += text("\n  rank ", rank, " itself waits for rank ", wait.awaited, " in ",
                  wait.call.numbered());
    rank = std::exchange(wait.awaited, -1);  // So that no wait is listed twice.
    i = 0;
  }
  return lines;
}

}  // namespace lockstep::detail
