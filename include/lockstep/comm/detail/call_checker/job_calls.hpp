// What the call checker's server knows of a job: each rank's state, and the calls that some ranks
// of a group have entered and others have not. Nothing here uses a socket.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/call_checker/messages.hpp"
#include "lockstep/comm/detail/checks/rank_lines.hpp"
#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/core/detail/clock.hpp"

namespace lockstep::detail {

struct checked_rank {
  enum class stage { absent, present, left, aborted, died };

  stage state = stage::absent;
  double changed_at = 0;
  std::string reason;  ///< Why it left or aborted.
  call_position last = {};
  bool blocks = false;  ///< In its last call.
  double entered_at = 0;
  std::string call;
  std::string place;
  std::string noted;  ///< Where it has been since.
};

/// One position of a channel, with what each rank has called there.
struct open_call {
  struct variant {
    call_digests digests;
    std::string call;
    std::string place;
    std::vector<int> ranks;
  };

  std::vector<variant> variants;
  std::size_t entered = 0;
  double since = now();
  double warned_after = 0;

  /// Whether two ranks have given different digests of this kind.
  LOCKSTEP_LAZY
  [[nodiscard]] bool differs(digest_index part) const noexcept {
    std::int64_t first = 0;
    for (const variant& each : variants) {
      if (first == 0) first = each.digests[part];
      if (each.digests[part] != 0 && each.digests[part] != first) return true;
    }
    return false;
  }

  LOCKSTEP_LAZY_COLD [[nodiscard]] std::vector<int> ranks() const {
    std::vector<int> all;
    for (const variant& each : variants)
      all.insert(all.end(), each.ranks.begin(), each.ranks.end());
    return sorted_ranks(std::move(all));
  }
};

struct checked_group_calls {
  std::string name;          ///< Empty for the whole job.
  std::vector<int> members;  ///< Ascending.
  std::int64_t closed = 0;   ///< Every member has entered this many calls.
  std::int64_t opened = 0;   ///< Some member has entered this many.
  open_call last_matched;
};

LOCKSTEP_LAZY
class basic_job_calls {
 public:
  explicit basic_job_calls(const check_rules& rules) : rules_(rules), ranks_(to_size(rules.size)) {}

  [[nodiscard]] const check_rules& rules() const noexcept { return rules_; }
  [[nodiscard]] checked_rank& rank(int number) { return ranks_[to_size(number)]; }
  [[nodiscard]] const id_map<checked_group_calls>& groups() const noexcept { return groups_; }
  /// Null once every member has entered it.
  [[nodiscard]] open_call* find(call_position at) const {
    return open_.find({at.channel, at.sequence});
  }
  /// The first call at which ranks were seen to disagree. It stays open.
  [[nodiscard]] const std::optional<call_position>& mismatch() const noexcept { return mismatch_; }
  [[nodiscard]] double mismatch_since() const noexcept { return mismatch_since_; }
  /// The first call that matched but for its place.
  [[nodiscard]] const std::optional<open_call>& from_two_places() const noexcept {
    return from_two_places_;
  }

  LOCKSTEP_COLD void add_group(std::int64_t channel, std::string_view name,
                               std::vector<int> members) {
    checked_group_calls& group = groups_[channel];
    if (!group.members.empty()) return;
    group.name = name;
    group.members = std::move(members);
  }

  void enter(int number, const posted_call& posted) {
    const auto [channel, sequence] = posted.position;
    checked_group_calls* const group = groups_.find(channel);
    if (group == nullptr || sequence < 1 || sequence > group->opened + 1) {
      reject_frame("a call out of turn");
    }
    checked_rank& caller = rank(number);
    caller.last = posted.position;
    caller.blocks = posted.blocks;
    caller.entered_at = now();
    caller.call = posted.call;
    caller.place = posted.place;
    caller.noted.clear();
    if (sequence <= group->closed) return;
    group->opened = std::max(group->opened, sequence);

    open_call& open = open_[{channel, sequence}];
    variant_for(open, posted).ranks.push_back(number);
    ++open.entered;
    if (!mismatch_ && (open.differs(of_call) || open.differs(of_reduction) ||
                       (rules_.strict && open.differs(of_place)))) {
      mismatch_ = posted.position;
      mismatch_since_ = now();
    }
    if (mismatch_) return;
    if (open.entered == group->members.size()) {
      if (!from_two_places_ && open.differs(of_place)) from_two_places_ = open;
      group->last_matched = std::move(open);
    } else if (group->opened - group->closed <= most_open) {
      return;
    }
    open_.erase({channel, ++group->closed});
  }

  /// The members that have not entered an open call.
  [[nodiscard]] LOCKSTEP_COLD std::vector<int> missing(call_position at) const {
    const std::vector<int> entered = find(at)->ranks();
    std::vector<int> others;
    for (const int member : groups_.at(at.channel).members) {
      if (!std::binary_search(entered.begin(), entered.end(), member)) others.push_back(member);
    }
    return others;
  }

  /// Calls `visit(position)` with each group's oldest open call that `number` has not entered.
  template <class Visit>
  LOCKSTEP_COLD void for_each_call_without(int number, Visit visit) const {
    for (const auto [channel, group] : groups_) {
      if (!std::binary_search(group.members.begin(), group.members.end(), number)) continue;
      std::int64_t sequence = group.opened;
      while (sequence > group.closed && !has_entered(number, {channel, sequence})) --sequence;
      if (sequence < group.opened) visit(call_position{channel, sequence + 1});
    }
  }

  /// The oldest open call of some group that `number` has entered.
  [[nodiscard]] LOCKSTEP_COLD std::optional<call_position> open_call_of(int number) const {
    for (const auto [channel, group] : groups_) {
      const call_position oldest{channel, group.closed + 1};
      if (group.closed < group.opened && has_entered(number, oldest)) return oldest;
    }
    return std::nullopt;
  }

 private:
  /// Past this many open calls in a group the oldest is dropped, as when a rank never connects.
  static constexpr std::int64_t most_open = 65536;

  static open_call::variant& variant_for(open_call& open, const posted_call& posted) {
    for (open_call::variant& each : open.variants) {
      if (each.digests == posted.digests && each.place == posted.place) return each;
    }
    open.variants.push_back({posted.digests, text(posted.call), text(posted.place), {}});
    return open.variants.back();
  }

  [[nodiscard]] bool has_entered(int number, call_position at) const {
    for (const open_call::variant& each : find(at)->variants) {
      if (std::find(each.ranks.begin(), each.ranks.end(), number) != each.ranks.end()) return true;
    }
    return false;
  }

  check_rules rules_;
  std::vector<checked_rank> ranks_;
  id_map<checked_group_calls> groups_;
  id_map<open_call> open_;
  std::optional<call_position> mismatch_;
  double mismatch_since_ = 0;
  std::optional<open_call> from_two_places_;
};
using job_calls = basic_job_calls<>;

}  // namespace lockstep::detail
