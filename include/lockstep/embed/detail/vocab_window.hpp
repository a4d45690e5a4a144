// The checks on a `vocab_shard`: this rank's range, and that all ranks' ranges fit together.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/embed/vocab_shard.hpp"
#include "lockstep/exec/detail/operation.hpp"

namespace lockstep::detail {

/// The range of the vocabulary that a shard holds, without its padding entries.
struct vocab_window {
  std::int64_t first;
  std::int64_t count;
  std::int64_t vocabulary;

  static vocab_window of(const call_info& call, const vocab_shard& shard, std::int64_t entries) {
    const std::int64_t vocabulary = require_at_least(call, "shard.vocabulary", shard.vocabulary, 1);
    const std::int64_t first =
        std::min(require_at_least(call, "shard.first", shard.first, 0), vocabulary);
    return {first, std::min(entries, vocabulary - first), vocabulary};
  }
};

/// All-gathers the windows between the hosts. Every rank throws unless they cover the vocabulary
/// exactly once.
LOCKSTEP_LAZY
void require_full_coverage(const collective_call& coll, const vocab_window& own) {
  const std::vector<vocab_window> all = coll.share(own);
  std::vector<vocab_window> sorted = all;
  std::sort(sorted.begin(), sorted.end(),
            [](const vocab_window& a, const vocab_window& b) { return a.first < b.first; });
  std::int64_t covered = 0;
  for (const vocab_window& window : sorted) {
    if (window.count > 0) covered = window.first == covered ? covered + window.count : -1;
  }
  if (covered == own.vocabulary) return;
  std::string lines;
  const std::vector<int> members = coll.members();
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    lines += text("\n  rank ", members[rank], ": [", all[rank].first, ", ",
                  all[rank].first + all[rank].count, ")");
  }
  coll.disagree(text("the shards do not cover a vocabulary of ", own.vocabulary, " exactly once"),
                lines, "Give each rank the .first at which the previous shard ends.");
}

}  // namespace lockstep::detail
