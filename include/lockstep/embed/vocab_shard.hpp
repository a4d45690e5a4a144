// A vocabulary that is divided among the ranks of a tensor-parallel group.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "lockstep/comm/communicator.hpp"

namespace lockstep {

/// This rank's part: the entries from `first` on, as many as its operand has. The parts may differ
/// in size and come in any order, but together must cover the vocabulary once.
struct vocab_shard {
  std::reference_wrapper<communicator> group;  ///< Its ranks all have the same tokens.
  integer first;
  integer vocabulary;  ///< The real size. Entries from here on are padding, and are never read.
};

namespace detail {

/// The real entries of a shard.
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

/// A round of the hosts, after which all ranks throw unless their windows tile the vocabulary.
LOCKSTEP_LAZY
void require_tiling(const collective_call& coll, const vocab_window& own) {
  const std::vector<vocab_window> all = coll.share(own);
  std::vector<vocab_window> sorted = all;
  std::ranges::sort(sorted, {}, &vocab_window::first);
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

}  // namespace detail
}  // namespace lockstep
