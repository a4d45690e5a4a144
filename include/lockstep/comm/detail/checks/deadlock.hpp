// Finds ranks that wait for each other in different groups, or in sends and receives.
//
// No call ends before all its ranks have entered it. So if each note of a ring shows that its rank
// had not reached the call in which the one before it waits, none of them can ever go on. The proof
// uses no clock, and holds however old the notes are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/checks/notice.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
std::optional<std::int64_t> progress_on(const wait_note& note, std::int64_t channel) {
  const auto listed = std::clamp<std::int64_t>(note.channels, 0, wait_note::most_channels);
  for (std::int64_t i = 0; i < listed; ++i) {
    if (note.progress[i].channel == channel) return note.progress[i].sequence;
  }
  return std::nullopt;
}

LOCKSTEP_LAZY
bool waits_for(const wait_note& waiter, const wait_note& other) {
  if (waiter.partner != everyone && waiter.partner != other.rank) return false;
  if (!progress_on(other, waiter.group)) return false;
  const auto reached = progress_on(other, waiter.call.position.channel);
  // A pair is listed from its first message on.
  return reached ? *reached < waiter.call.position.sequence
                 : other.channels <= std::int64_t{wait_note::most_channels};
}

/// The shortest ring through `mine`, as a headline and lines; or "".
LOCKSTEP_COLD std::string explain_deadlock(const wait_note& mine,
                                           const std::vector<wait_note>& notes) {
  struct visit {
    const wait_note* note;
    std::size_t from;
  };
  std::vector<visit> visits = {{&mine, 0}};
  std::vector<bool> seen(notes.size());
  for (std::size_t at = 0; at < visits.size(); ++at) {
    const wait_note& waiter = *visits[at].note;
    if (at > 0 && waits_for(waiter, mine)) {
      std::string lines;
      std::vector<int> ranks;
      for (int awaited = mine.rank; ranks.empty() || awaited != mine.rank; at = visits[at].from) {
        const wait_note& next = *visits[at].note;
        lines = text("\n  rank ", next.rank, " waits for rank ", awaited, " in ",
                     next.call.numbered(), lines);
        ranks.push_back(awaited = next.rank);
      }
      std::sort(ranks.begin(), ranks.end());
      return text(rank_list(ranks), " wait for each other in different calls", lines,
                  "\n  Ranks that share several groups must use them in the same order, and a "
                  "send waits for its receive.");
    }
    for (std::size_t i = 0; i < notes.size(); ++i) {
      if (seen[i] || notes[i].rank == mine.rank || !waits_for(waiter, notes[i])) continue;
      seen[i] = true;
      visits.push_back({&notes[i], at});
    }
  }
  return "";
}

/// Follows the waits from `rank` on. Returns a line for each, and leaves `rank` at the last one
/// awaited, which as far as is known waits for nobody.
LOCKSTEP_COLD std::string follow_waits(int& rank, std::vector<wait_note>& notes) {
  std::string lines;
  for (;;) {
    const auto note = std::find_if(notes.begin(), notes.end(),
                                   [&](const wait_note& each) { return each.rank == rank; });
    if (note == notes.end() || note->awaited < 0) return lines;
    lines += text("\n  rank ", rank, " itself waits for rank ", note->awaited, " in ",
                  note->call.numbered());
    rank = std::exchange(note->awaited, -1);  // No wait is told twice.
  }
}

}  // namespace lockstep::detail
