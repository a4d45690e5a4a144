// Builds the lines of a mismatch or timeout error from the ranks' signatures and flight records.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/detail/checks/rank_lines.hpp"
#include "lockstep/comm/detail/transport/transport.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_COLD std::optional<signature> latest_call(const flight_ring& record) {
  const auto calls = record.last(1);
  return calls.empty() ? std::nullopt : std::optional(calls.front().call);
}

/// A line about a missing rank of the job. If `has_record`, no `call` means that it has made none.
LOCKSTEP_LAZY_COLD std::string describe_last_call(int rank, const std::optional<signature>& call,
                                                  bool has_record,
                                                  liveness state = liveness::alive) {
  return text(
      "\n  rank ", rank,
      call         ? text(" last entered ", call->numbered())
      : has_record ? " has made no call yet"
                   : " has not been heard from in this call",
      state == liveness::stopped ? "; its process is stopped, by a signal or a debugger" : "");
}

/// The last few calls on a channel before `position`, as lines.
LOCKSTEP_LAZY_COLD std::string recent_calls(const flight_ring& record, call_position position) {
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

/// A signature holds only the start of a long text. This gives the digest of each text of `call`
/// that prints as one of the `others` does, and yet differs from it.
LOCKSTEP_LAZY_COLD std::string describe_cut_text(const signature& call,
                                                 const std::vector<const signature*>& others) {
  bool place = false;
  bool scope = false;
  bool remark = false;
  for (const signature* other : others) {
    const auto prints_alike = [&] { return call.describe() == other->describe(); };
    if (call.place_digest != other->place_digest && call.label.view() == other->label.view())
      place = place || !call.label.view().empty() || (call.line == other->line && prints_alike());
    if (call.scope_digest != other->scope_digest && call.scope.view() == other->scope.view())
      scope = true;
    if (call.call_digest != other->call_digest && call.remark.view() == other->remark.view())
      remark = remark || (!call.remark.view().empty() && prints_alike());
  }
  const auto note = [](bool is_due, const char* what, std::int64_t digest) {
    return is_due ? text("; the ", what, " differs in a part that is not shown (digest ",
                         static_cast<std::uint64_t>(digest), ")")
                  : std::string();
  };
  return text(note(remark, call.list_length >= 0 ? "plan name" : "argument", call.call_digest),
              note(place, call.label.view().empty() ? "place" : "label", call.place_digest),
              note(scope, "scope", call.scope_digest));
}

/// The ranks that have entered one call, each with its signature.
LOCKSTEP_LAZY
class basic_rank_signatures {
 public:
  void add(int rank, const signature& call) {
    ranks_.push_back(rank);
    calls_.push_back(call);
  }

  [[nodiscard]] std::size_t size() const noexcept { return ranks_.size(); }

  [[nodiscard]] LOCKSTEP_COLD bool differ_only_in_lists() const {
    for (const signature& each : calls_) {
      if (each.digest_without_list() != calls_.front().digest_without_list()) return false;
    }
    return calls_.front().list_length >= 0;
  }

  [[nodiscard]] LOCKSTEP_COLD std::string lines() const {
    std::vector<const signature*> distinct;
    for (const signature& each : calls_) {
      bool is_new = true;
      for (const signature* other : distinct)
        is_new = is_new && other->whole_digest != each.whole_digest;
      if (is_new) distinct.push_back(&each);
    }
    std::vector<std::string> descriptions(size());
    std::vector<std::int64_t> digests(size());
    for (std::size_t i = 0; i < size(); ++i) {
      descriptions[i] = calls_[i].describe() + describe_cut_text(calls_[i], distinct);
      digests[i] = calls_[i].whole_digest;
    }
    return lines_by_rank(ranks_, descriptions, digests);
  }

  [[nodiscard]] LOCKSTEP_COLD std::string_view remedy() const {
    const std::string_view operation = calls_.front().operation.view();
    bool same_operation = true;
    for (const signature& each : calls_) {
      if (each.operation.view() != operation) same_operation = false;
    }
    if (operation == "send" || operation == "receive") {
      return same_operation ? "One of the two must send while the other receives."
                            : "A send and its receive need the same dtype, shape, label and scope.";
    }
    if (!same_operation) {
      return "Every rank must make the same collectives in the same order. If the ranks hold "
             "different numbers of rows, loop over lockstep::minibatches, which gives empty ones "
             "to a rank that has run out, or even the rows out with rebalance_rows.";
    }
    if (calls_.front().list_length >= 0 && differ_in_remarks()) {
      return "The plans have different names. Every rank must use its plans in the same order.";
    }
    if (differ(&signature::place_digest)) {
      return differ(&signature::call_digest)
                 ? "These come from different places. If one rank ran a loop more often than "
                   "another, use lockstep::minibatches or agree_on_steps."
                 : "These differ only in their place or label. If they are meant to meet, give "
                   "them the same .label. If one rank ran a loop more often than another, use "
                   "lockstep::minibatches or agree_on_steps.";
    }
    if (differ(&signature::call_digest)) {
      if (operation == "gradient step") {
        return "Every rank must give begin_step the step's total of micro-batches over all ranks, "
               "and make its reducer with the same options, before the same step.";
      }
      return operation == "require_equal"
                 ? "Give every rank the same value, or broadcast it from one."
                 : "Give the call the same arguments on every rank. For operands of different "
                   "lengths, use pad_to_common or gather_rows.";
    }
    if (differ(&signature::scope_digest)) {
      return "These differ only in their scope, so one rank has skipped or repeated a step; "
             "lockstep::agree_on_steps gives all the same number.";
    }
    return same_lists_remedy;
  }

 private:
  /// A remark is cut, so other arguments that look alike also point to it.
  [[nodiscard]] LOCKSTEP_COLD bool differ_in_remarks() const {
    const signature& first = calls_.front();
    for (const signature& each : calls_) {
      if (each.remark.view() != first.remark.view()) return true;
      if (each.call_digest != first.call_digest && each.describe() == first.describe()) return true;
    }
    return false;
  }

  [[nodiscard]] LOCKSTEP_COLD bool differ(std::int64_t signature::* field) const {
    for (const signature& each : calls_) {
      if (each.*field != calls_.front().*field) return true;
    }
    return false;
  }

  std::vector<int> ranks_;
  std::vector<signature> calls_;
};
using rank_signatures = basic_rank_signatures<>;

}  // namespace lockstep::detail
