// Decides from a job's calls whether it has failed or stalled, and words the message.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/call_checker/job_calls.hpp"

namespace lockstep::detail {

/// How long the first rank's message waits for the others' calls, so that it can show them.
inline constexpr double time_to_gather = 0.3;
/// How long a call that a rank has made can take to reach the server.
inline constexpr double time_to_post = 0.06;

LOCKSTEP_LAZY
class basic_job_diagnosis {
 public:
  explicit basic_job_diagnosis(job_calls& job) noexcept : job_(job) {}

  /// The job's first cause of failure, once that is certain. A mismatch or a lost rank makes the
  /// backend throw on other ranks, so those come before an exception.
  [[nodiscard]] LOCKSTEP_COLD std::optional<failure_record> failure() const {
    const int died = first_rank_that(stage::died);
    const int aborted = first_rank_that(stage::aborted);
    if (const auto& at = job_.mismatch()) {
      const bool waits = died < 0 && aborted < 0 && !job_.missing(*at).empty() &&
                         now() < job_.mismatch_since() + time_to_gather;
      return waits ? std::nullopt : std::optional(mismatch(*at));
    }
    const auto has_settled = [&](int rank) {
      return now() >= job_.rank(rank).changed_at + time_to_post;
    };
    // A launcher soon ends the others, so a death waits only if a mismatch may have caused it.
    if (died >= 0 && job_.open_call_of(died) && !has_settled(died)) return std::nullopt;
    if (died >= 0) return rank_failure(died, rank_died);
    for (int rank = 0; rank < job_.rules().size; ++rank) {
      if (job_.rank(rank).state != stage::left) continue;
      bool is_needed = false;
      job_.for_each_call_without(rank, [&](call_position /*at*/) { is_needed = true; });
      if (is_needed) return rank_failure(rank, left_early(job_.rank(rank).reason));
    }
    if (aborted < 0) return deadlock_or_timeout();
    if (!has_settled(aborted)) return std::nullopt;
    return rank_failure(aborted, printable(job_.rank(aborted).reason));
  }

  /// Calls `warn(ranks, message)` for each call whose next warning is due. The message is empty if
  /// the call lacks only ranks that have not connected.
  template <class Warn>
  LOCKSTEP_COLD void warn_of_stalls(Warn warn) const {
    for (const auto [channel, group] : job_.groups()) {
      const call_position at{channel, group.closed + 1};
      open_call* const open = job_.find(at);
      if (open == nullptr) continue;
      const double due = std::max(2 * open->warned_after, job_.rules().warn_after);
      if (now() < open->since + due) continue;
      open->warned_after = due;
      warn(open->ranks(), late_ranks(at).empty() ? "" : text(stall(at, due), only_a_warning));
    }
  }

  [[nodiscard]] LOCKSTEP_COLD static std::string two_places(const open_call& open) {
    return text("equal calls met from different lines", call_lines(open),
                "\n  If they are not meant to meet, the ranks are out of step, and the result is "
                "wrong. This is said once.");
  }

  /// What follows "rank N" in a line about what it last did.
  [[nodiscard]] LOCKSTEP_COLD std::string last_seen(int number) const {
    const checked_rank& rank = job_.rank(number);
    if (rank.state == stage::absent) return " has not connected to the check";
    std::string call = rank.last.sequence == 0 ? " has made no collective yet"
                                               : text(" last entered ", title(rank.last), ", ",
                                                      show_call(rank.call, rank.place));
    if (rank.noted.empty() || rank.noted == rank.place || rank.state == stage::aborted) return call;
    return text(call, ", and was last seen at ", printable(rank.noted));
  }

 private:
  using stage = checked_rank::stage;

  [[nodiscard]] int first_rank_that(stage state) const {
    int first = -1;
    for (int rank = 0; rank < job_.rules().size; ++rank) {
      if (job_.rank(rank).state != state) continue;
      if (first < 0 || job_.rank(rank).changed_at < job_.rank(first).changed_at) first = rank;
    }
    return first;
  }

  /// The missing ranks, without those whose calls are unknown.
  [[nodiscard]] LOCKSTEP_COLD std::vector<int> late_ranks(call_position at) const {
    std::vector<int> late;
    for (const int rank : job_.missing(at)) {
      if (job_.rank(rank).state != stage::absent) late.push_back(rank);
    }
    return late;
  }

  [[nodiscard]] LOCKSTEP_COLD std::string title(call_position at) const {
    const checked_group_calls& group = job_.groups().at(at.channel);
    if (group.name.empty()) return text("collective #", at.sequence);
    return text("collective #", at.sequence, " of group ", quoted(group.name), " (",
                shortened(rank_list(group.members), 60), ")");
  }

  [[nodiscard]] LOCKSTEP_COLD static std::string call_lines(const open_call& open) {
    const std::string& first = open.variants.front().call;
    std::size_t focus = first.size();
    for (const open_call::variant& each : open.variants) {
      std::size_t same = 0;
      while (same < focus && same < each.call.size() && each.call[same] == first[same]) ++same;
      focus = same;
    }
    std::vector<int> ranks;
    std::vector<std::string> calls;
    std::vector<std::int64_t> digests;
    for (const int rank : open.ranks()) {
      for (const open_call::variant& each : open.variants) {
        if (std::find(each.ranks.begin(), each.ranks.end(), rank) == each.ranks.end()) continue;
        ranks.push_back(rank);
        calls.push_back(show_call(each.call, each.place, focus == first.size() ? 0 : focus));
        digests.push_back(each.digests[of_call]);
      }
    }
    return lines_by_rank(ranks, calls, digests);
  }

  [[nodiscard]] LOCKSTEP_COLD std::string last_seen_lines(const std::vector<int>& ranks) const {
    std::string lines;
    for (std::size_t i = 0; i < ranks.size() && i < most_described / 2; ++i) {
      lines += text("\n  rank ", ranks[i], last_seen(ranks[i]));
    }
    if (ranks.size() <= most_described / 2) return lines;
    return text(lines, "\n  and ", ranks.size() - most_described / 2, " more have not entered it");
  }

  [[nodiscard]] LOCKSTEP_COLD failure_record mismatch(call_position at) const {
    const open_call& open = *job_.find(at);
    std::string matched;
    if (const auto& last = job_.groups().at(at.channel).last_matched.variants; !last.empty()) {
      matched = text("\n  the last call that matched: ", show_call(last[0].call, last[0].place));
    }
    const char* const remedy =
        open.differs(of_call) ? same_calls_remedy
        : open.differs(of_reduction)
            ? "Give the call the same arguments on every rank."
            : "These differ only in their lines, which a strict check refuses. If they are meant "
              "to meet, make the call from one line, or check without strict.";
    return failure_record::of_mismatch(
        at, text("the ranks disagree about ", title(at), call_lines(open),
                 last_seen_lines(job_.missing(at)), matched, "\n  ", remedy));
  }

  [[nodiscard]] LOCKSTEP_COLD failure_record rank_failure(int rank, std::string_view reason) const {
    std::string lines = text(reason, "\n  rank ", rank, last_seen(rank));
    // The backend's own timeout is an exception of a rank that waits for the one at fault.
    if (const auto at = job_.open_call_of(rank)) {
      lines += text("\n  it was waiting for ", shortened(rank_list(job_.missing(*at)), 60), " in ",
                    title(*at), last_seen_lines(job_.missing(*at)));
    }
    bool is_first = true;
    job_.for_each_call_without(rank, [&](call_position at) {
      if (!std::exchange(is_first, false)) return;
      lines += text("\n  it has not entered ", title(at), ":", call_lines(*job_.find(at)));
    });
    return failure_record::of_rank(rank, lines);
  }

  [[nodiscard]] LOCKSTEP_COLD std::string stall(call_position at, double seconds) const {
    const std::vector<int> late = late_ranks(at);
    return text("after ", seconds, " s, ", title(at), " still waits for ",
                shortened(rank_list(late), 60), call_lines(*job_.find(at)), last_seen_lines(late));
  }

  [[nodiscard]] LOCKSTEP_COLD std::optional<failure_record> deadlock_or_timeout() const {
    const double timeout = job_.rules().timeout;
    for (const auto [channel, group] : job_.groups()) {
      const call_position at{channel, group.closed + 1};
      const open_call* const open = job_.find(at);
      if (open == nullptr || now() < open->since + timeout || late_ranks(at).empty()) continue;
      return failure_record::of_timeout(late_ranks(at), timeout,
                                        text(stall(at, timeout), timeout_remedy));
    }
    const std::vector<int> stuck = deadlocked_ranks();
    if (stuck.empty()) return std::nullopt;
    std::vector<std::string> calls;
    for (const int number : stuck) {
      const checked_rank& rank = job_.rank(number);
      calls.push_back(text(show_call(rank.call, rank.place), ", as ", title(rank.last)));
    }
    return failure_record::of_mismatch(
        {}, text(shortened(rank_list(stuck), 60), " wait for each other in different groups",
                 lines_by_rank(stuck, calls),
                 "\n  Ranks that share several groups must use them in the same order."));
  }

  /// The largest set of blocked ranks in which each waits for another. None of them can go on.
  [[nodiscard]] LOCKSTEP_COLD std::vector<int> deadlocked_ranks() const {
    id_map<call_position> calls;
    std::vector<char> is_blocked(to_size(job_.rules().size));
    for (int number = 0; number < job_.rules().size; ++number) {
      const checked_rank& rank = job_.rank(number);
      if (rank.state != stage::present || !rank.blocks || job_.find(rank.last) == nullptr) continue;
      if (now() < rank.entered_at + time_to_gather) continue;
      is_blocked[to_size(number)] = 1;
      calls[{rank.last.channel, rank.last.sequence}] = rank.last;
    }
    for (bool has_changed = calls.size() > 1; std::exchange(has_changed, false);) {
      for (const auto [channel, at] : calls) {
        bool waits_for_blocked = false;
        for (const int rank : job_.missing(at)) waits_for_blocked |= is_blocked[to_size(rank)] != 0;
        if (waits_for_blocked) continue;
        for (const int rank : job_.find(at)->ranks()) {
          if (job_.rank(rank).last != at) continue;
          has_changed |= std::exchange(is_blocked[to_size(rank)], 0) != 0;
        }
      }
    }
    std::vector<int> stuck;
    for (int rank = 0; calls.size() > 1 && rank < job_.rules().size; ++rank) {
      if (is_blocked[to_size(rank)] != 0) stuck.push_back(rank);
    }
    return stuck;
  }

  job_calls& job_;
};
using job_diagnosis = basic_job_diagnosis<>;

}  // namespace lockstep::detail
