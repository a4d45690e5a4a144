// Turns what is known of the ranks' calls into lines that name a cause.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/detail/transport/transport.hpp"

namespace lockstep::detail {

/// The most ranks, or sets of like ranks, that a message gives a line each.
inline constexpr std::size_t most_described = 8;

inline constexpr std::string_view same_lists_remedy =
    "Give every rank a list of the same dtypes and shapes, in the same order.";

/// What is known of one rank of a call.
struct sighting {
  int rank;  ///< In the job.
  std::optional<signature> call;
};

LOCKSTEP_LAZY
std::optional<signature> latest_call(const flight_ring& record) {
  const auto calls = record.last(1);
  return calls.empty() ? std::nullopt : std::optional(calls.front().call);
}

/// A line about a rank that is awaited. `recorded` says whether no call means that it made none.
LOCKSTEP_COLD std::string last_seen(const sighting& theirs, bool recorded,
                                    presence state = presence::alive) {
  return text(
      "\n  rank ", theirs.rank,
      theirs.call ? text(" last entered ", theirs.call->numbered())
      : recorded  ? " has made no call yet"
                  : " has not been heard from in this call",
      state == presence::stopped ? "; its process is stopped, by a signal or a debugger" : "");
}

/// The last few calls on a channel before `position`, as lines.
LOCKSTEP_COLD std::string recent_calls(const flight_ring& record, call_position position) {
  constexpr std::size_t quoted_calls = 4;
  std::string lines;
  for (const recorded_call& past : record.last(quoted_calls, [&](const signature& each) {
         return each.position.channel == position.channel &&
                each.position.sequence < position.sequence;
       })) {
    lines += text("\n    ", past.call.numbered());
  }
  return lines.empty() ? "" : "\n  the last calls that matched:" + lines;
}

/// A line for each distinct key, with the ranks that have it. The rarest are never left out.
template <class Key, class Describe>
LOCKSTEP_COLD std::string lines_by_rank(const std::vector<int>& ranks, const std::vector<Key>& keys,
                                        const Describe& describe) {
  std::map<Key, std::vector<std::size_t>> places;
  for (std::size_t i = 0; i < ranks.size(); ++i) places[keys[i]].push_back(i);
  std::vector<std::vector<std::size_t>> sets;
  sets.reserve(places.size());
  for (auto& [key, alike] : places) sets.push_back(std::move(alike));
  std::sort(sets.begin(), sets.end());
  const std::size_t omitted = sets.size() - std::min(sets.size(), most_described);
  if (omitted > 0) {
    std::sort(sets.begin(), sets.end(), [](const auto& a, const auto& b) {
      return std::pair(a.size(), a[0]) < std::pair(b.size(), b[0]);
    });
    sets.erase(sets.end() - 1 - static_cast<std::ptrdiff_t>(omitted), sets.end() - 1);
  }
  std::string lines;
  for (const auto& alike : sets) {
    std::vector<int> theirs;
    theirs.reserve(alike.size());
    for (const std::size_t place : alike) theirs.push_back(ranks[place]);
    std::sort(theirs.begin(), theirs.end());
    lines += text("\n  ", rank_list(theirs), ": ", describe(alike.front()));
  }
  return omitted == 0 ? lines : text(lines, "\n  and ", omitted, " more that differ");
}

/// The ranks that have entered one call, and what each of them says it is.
class roll_call {
 public:
  void add(int rank, const signature& call) {
    ranks_.push_back(rank);
    calls_.push_back(call);
  }

  [[nodiscard]] std::size_t size() const noexcept { return ranks_.size(); }

  [[nodiscard]] bool differs_only_in_lists() const {
    return calls_.front().list_length >= 0 &&
           !differ([](const signature& each) { return each.digest_without_list(); });
  }

  [[nodiscard]] LOCKSTEP_COLD std::string lines() const {
    std::vector<std::pair<std::int64_t, std::string>> keys;
    keys.reserve(calls_.size());
    for (const signature& each : calls_) keys.emplace_back(each.whole_digest, each.describe());
    return lines_by_rank(ranks_, keys, [&](std::size_t place) { return keys[place].second; });
  }

  [[nodiscard]] LOCKSTEP_COLD std::string_view remedy() const {
    const std::string_view operation = calls_.front().operation.view();
    const bool same_operation =
        !differ([](const signature& each) { return each.operation.view(); });
    if (operation == "send" || operation == "receive") {
      return same_operation ? "One of the two must send while the other receives."
                            : "A send and its receive need the same dtype, shape, label and scope.";
    }
    if (!same_operation) {
      return "Every rank must make the same collectives in the same order. If the ranks hold "
             "different numbers of rows, loop over lockstep::minibatches, which gives empty ones "
             "to a rank that has run out, or even the rows out with rebalance_rows.";
    }
    if (differ([](const signature& each) { return each.place_digest; })) {
      return differ([](const signature& each) { return each.call_digest; })
                 ? "These come from different places. If one rank ran a loop more often than "
                   "another, use lockstep::minibatches or agree_on_steps."
                 : "These differ only in their place or label. If they are meant to meet, give "
                   "them the same .label. If one rank ran a loop more often than another, use "
                   "lockstep::minibatches or agree_on_steps.";
    }
    if (differ([](const signature& each) { return each.call_digest; })) {
      return operation == "require_equal"
                 ? "Give every rank the same value, or broadcast it from one."
                 : "Give the call the same arguments on every rank. For operands of different "
                   "lengths, use pad_to_common or gather_rows.";
    }
    if (differ([](const signature& each) { return each.scope_digest; })) {
      return "These differ only in their scope, so one rank has skipped or repeated a step; "
             "lockstep::agree_on_steps gives all the same number.";
    }
    return same_lists_remedy;
  }

 private:
  template <class Part>
  [[nodiscard]] bool differ(const Part& part) const {
    return std::any_of(calls_.begin(), calls_.end(),
                       [&](const signature& each) { return part(each) != part(calls_.front()); });
  }

  std::vector<int> ranks_;
  std::vector<signature> calls_;
};

}  // namespace lockstep::detail
