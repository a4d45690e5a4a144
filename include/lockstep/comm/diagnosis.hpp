// Turns the flight records on a board into errors that name a cause.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/board.hpp"

namespace lockstep::detail {

/// The last few calls of `rank` before call `sequence`, as lines of a message.
LOCKSTEP_COLD std::string recent_calls(const board& shared, int rank, std::int64_t sequence) {
  constexpr std::int64_t quoted_calls = 4;
  std::string lines = sequence > 1 ? "\n  the last calls that matched:" : "";
  for (std::int64_t past = std::max<std::int64_t>(1, sequence - quoted_calls); past < sequence;
       ++past) {
    lines += text("\n    #", past, " ", shared[rank].call(past).describe());
  }
  return lines;
}

/// What each of the first few `missing` ranks did last, as lines of a message.
LOCKSTEP_COLD std::string last_seen(const board& shared, const std::vector<int>& missing) {
  constexpr std::size_t most_described = 8;
  std::string lines;
  for (std::size_t i = 0; i < std::min(missing.size(), most_described); ++i) {
    seat& theirs = shared[missing[i]];
    const std::int64_t last = theirs.calls.load(std::memory_order_acquire);
    lines += text("\n  rank ", missing[i],
                  last == 0 ? " has made no call yet"
                            : text(" last entered #", last, " ", theirs.call(last).describe()));
  }
  return lines;
}

LOCKSTEP_COLD std::string_view mismatch_remedy(const board& shared, std::int64_t sequence) {
  const auto differ = [&](auto part) {
    for (int rank = 1; rank < shared.size(); ++rank) {
      if (part(shared[rank].call(sequence)) != part(shared[0].call(sequence))) return true;
    }
    return false;
  };
  if (differ([](const signature& each) { return each.operation.view(); })) {
    return "Every rank must make the same collectives in the same order. If ranks hold different "
           "numbers of rows or micro-batches, move the call out of that loop and pass empty "
           "operands "
           "where a rank has nothing.";
  }
  if (differ([](const signature& each) { return each.call_digest; })) {
    return "Give the call the same arguments on every rank. For operands of different lengths, use "
           "pad_to_common or gather_rows.";
  }
  if (differ([](const signature& each) { return each.place_digest; })) {
    return "These differ only in their place or label. If they are meant to meet, give them the "
           "same .label.";
  }
  return "These differ only in their scope, so one rank has skipped or repeated a step.";
}

/// Every rank has published call `sequence`, and none will go on, so the records are stable.
LOCKSTEP_COLD collective_mismatch explain_mismatch(const context& call, const board& shared,
                                                   int rank, std::int64_t sequence) {
  std::vector<std::string> calls;
  std::vector<std::int64_t> digests;
  for (int peer = 0; peer < shared.size(); ++peer) {
    calls.push_back(shared[peer].call(sequence).describe());
    digests.push_back(shared[peer].call(sequence).whole_digest());
  }
  std::string lines;
  for (auto first = digests.begin(); first != digests.end(); ++first) {
    if (std::find(digests.begin(), first, *first) != first) continue;
    std::vector<int> alike;
    for (auto other = first; other != digests.end(); ++other) {
      if (*other == *first) alike.push_back(static_cast<int>(other - digests.begin()));
    }
    lines += text("\n  ", rank_list(alike), ": ", calls[to_size(alike.front())]);
  }
  auto made = call.make<collective_mismatch>(
      text("the ranks disagree about collective #", sequence),
      text(lines, recent_calls(shared, rank, sequence), "\n  ", mismatch_remedy(shared, sequence)));
  made.sequence = sequence;
  made.calls = std::move(calls);
  return made;
}

LOCKSTEP_COLD peer_failure explain_failure(const context& call, int culprit,
                                           std::string_view reason, std::string_view details = "") {
  auto made = call.make<peer_failure>(text("rank ", culprit, " failed"),
                                      text("\n  its reason: ", reason, details));
  made.rank = culprit;
  made.reason = reason;
  return made;
}

}  // namespace lockstep::detail
