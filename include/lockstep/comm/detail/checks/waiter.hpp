// The slow half of a call: waiting for ranks, and finding out why they do not come or agree.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/checks/deadlock.hpp"
#include "lockstep/comm/detail/checks/diagnosis.hpp"
#include "lockstep/comm/detail/checks/job_state.hpp"
#include "lockstep/comm/detail/group.hpp"
#include "lockstep/core/detail/clock.hpp"

namespace lockstep::detail {

inline constexpr std::int64_t world_channel = 0;

/// A call in progress, as one rank sees it.
struct call_state {
  signature mine = {};
  int partner = everyone;
  std::int64_t rounds = 0;
  int straggler = -1;
  /// For a call on the worker: the last such call that the program has begun to wait for.
  const std::atomic<std::int64_t>* awaited_call = nullptr;
  bool has_waited = false;
  bool only_lists_differ = false;  ///< Set with a mismatch that its caller may look into further.
};

class waiter {
 public:
  /// `members` are the group's ranks in the job.
  waiter(const call_info& call, job_state& member, control_plane& control,
         const std::vector<int>& members, std::int64_t group, call_state& state) noexcept
      : call_(call),
        member_(member),
        control_(control),
        members_(members),
        group_(group),
        state_(state) {}

  waiter(const waiter&) = delete;
  waiter& operator=(const waiter&) = delete;

  ~waiter() {
    if (note_) member_.failures().publish_wait(nullptr);
  }

  /// Returns once the round is complete and all agree.
  void until_agreed() {
    until([this](double seconds) {
      const round_status seen = control_.await(seconds);
      if (seen.straggler >= 0) state_.straggler = seen.straggler;
      if (seen.mismatch) judge(seen.complete);
      return seen.complete && !seen.mismatch;
    });
  }

  /// Returns once `finish` succeeds. Throws if the job fails first, or at the deadline.
  void until(attempt finish) {
    wait_monitor monitor(call_, member_.limits());
    state_.has_waited = true;
    std::vector<missing_rank> absent;
    const auto try_finish = [&](double seconds) {
      for (double failed_at = infinity;; pause()) {
        if (finish(seconds)) return true;
        // Read before a last attempt, since a rank that failed after its part has done that part.
        member_.failures().poll();
        const failure_notice* const notice = member_.failures().first_report();
        absent = control_.absent();
        if (finish(0)) return true;
        if (notice == nullptr) break;
        // The call's own round may explain a mismatch better.
        failed_at = std::min(failed_at, now());
        const bool is_ours = notice->kind == failure_notice::cause::mismatch &&
                             notice->position.channel == state_.mine.position.channel &&
                             notice->position.sequence > 0;
        if (!is_ours || now() >= failed_at + grace) throw_notice(call_, *notice, member_.size());
      }
      for (const missing_rank& missing : absent) require_reachable(missing);
      const double waited = monitor.waited();
      if (waited < member_.limits().timeout) look_for_deadlock(waited, absent);
      return false;
    };
    monitor.run(
        try_finish, [&] { time_out(absent); },
        [&] {
          return text("\n  rank ", member_.rank(), " waits for ", names_of(absent),
                      describe(absent));
        });
  }

  /// Fails the job with a mismatch that `lines` explain.
  [[noreturn]] LOCKSTEP_COLD void disagree(std::string_view headline, std::string_view lines,
                                           std::string_view remedy) const {
    const std::string words =
        text(headline, lines, recent_calls(member_.record(), state_.mine.position), "\n  ", remedy);
    if (!state_.only_lists_differ) {
      member_.failures().report(failure_notice::of_mismatch(state_.mine.position, words));
    }
    auto made = error_from_lines<collective_mismatch>(call_, words);
    made.sequence = state_.mine.position.sequence;
    for (int rank = 0; rank < size(); ++rank) {
      const std::optional<signature> theirs = entered(rank);
      made.calls.push_back(theirs ? theirs->describe() : "");
    }
    throw std::move(made);
  }

 private:
  /// How long a mismatch waits for the other ranks, so as to show every rank's call.
  static constexpr double grace = 0.4;
  /// How long a wait lasts before the rank shows others what holds it up.
  static constexpr double patience_before_note = 0.1;

  static void pause() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

  [[nodiscard]] int size() const noexcept { return static_cast<int>(members_.size()); }
  [[nodiscard]] int in_job(int rank) const noexcept { return members_[to_size(rank)]; }

  [[nodiscard]] bool takes_part(int rank) const noexcept {
    return state_.partner == everyone || rank == state_.partner || in_job(rank) == member_.rank();
  }

  /// What `rank` says this call is, if that is known.
  [[nodiscard]] std::optional<signature> entered(int rank) const {
    if (in_job(rank) == member_.rank()) return state_.mine;
    if (!takes_part(rank)) return std::nullopt;
    const auto is_this = [&](const signature& each) {
      return each.position == state_.mine.position;
    };
    if (const flight_ring* const record = member_.record_of(in_job(rank))) {
      const auto found = record->last(1, is_this);
      return found.empty() ? std::nullopt : std::optional(found.front().call);
    }
    const std::optional<signature> theirs = control_.last_call(rank);
    return theirs && is_this(*theirs) ? theirs : std::nullopt;
  }

  [[nodiscard]] roll_call call_the_roll() const {
    roll_call present;
    for (int rank = 0; rank < size(); ++rank) {
      if (const std::optional<signature> theirs = entered(rank)) present.add(in_job(rank), *theirs);
    }
    return present;
  }

  /// Someone dissents. Throws, unless more is soon to be learned.
  LOCKSTEP_COLD void judge(bool complete) {
    dissent_at_ = std::min(dissent_at_, now());
    member_.failures().poll();
    const bool reported = member_.failures().first_report() != nullptr;
    const std::vector<missing_rank> absent = control_.absent();
    const roll_call present = call_the_roll();
    const std::size_t expected = state_.partner == everyone ? members_.size() : 2;
    const bool all_known = present.size() + absent.size() >= expected;
    // Naming the tensor that differs takes every rank.
    const bool lists = all_known && present.differs_only_in_lists();
    if (lists && !complete && !reported) return;
    if (!(all_known && (complete || reported)) && now() < dissent_at_ + grace) return pause();
    state_.only_lists_differ = lists && complete && !reported;
    std::vector<missing_rank> unheard;
    std::copy_if(absent.begin(), absent.end(), std::back_inserter(unheard),
                 [&](const missing_rank& missing) { return !entered(missing.rank); });
    disagree(
        text("the ranks disagree about ", state_.partner == everyone ? "collective" : "message",
             " #", state_.mine.position.sequence),
        text(present.lines(), unheard.empty() ? "" : "\n  still to come: " + names_of(unheard),
             whereabouts(unheard)),
        present.remedy());
  }

  [[nodiscard]] std::vector<int> job_ranks(const std::vector<missing_rank>& absent) const {
    std::vector<int> ranks;
    ranks.reserve(absent.size());
    for (const missing_rank& missing : absent) ranks.push_back(in_job(missing.rank));
    std::sort(ranks.begin(), ranks.end());
    return ranks;
  }

  [[nodiscard]] std::string names_of(const std::vector<missing_rank>& absent) const {
    return absent.empty() ? "the transfer" : rank_list(job_ranks(absent));
  }

  /// What each of the first few did last, or whom it waits for in turn, as lines.
  [[nodiscard]] LOCKSTEP_COLD std::string whereabouts(
      const std::vector<missing_rank>& absent) const {
    std::string lines;
    std::vector<wait_note> notes = member_.failures().published_waits();
    std::erase_if(notes, [&](const wait_note& note) {
      return note.call.position.channel == state_.mine.position.channel;
    });
    for (std::size_t i = 0; i < std::min(absent.size(), most_described); ++i) {
      int rank = in_job(absent[i].rank);
      const std::string waits = absent[i].state == presence::alive ? follow_waits(rank, notes) : "";
      const flight_ring* const record = member_.record_of(rank);
      lines += waits;
      if (record != nullptr) {
        lines += last_seen({rank, latest_call(*record)}, true, absent[i].state);
      } else if (waits.empty()) {
        lines += last_seen({rank, control_.last_call(absent[i].rank)}, false, absent[i].state);
      }
    }
    return lines;
  }

  [[nodiscard]] LOCKSTEP_COLD std::string describe(const std::vector<missing_rank>& absent) const {
    return text(whereabouts(absent),
                dissent_at_ < infinity
                    ? "\n  besides, the lists of those that came differ:" + call_the_roll().lines()
                    : "");
  }

  /// Throws the job's first notice, which is this one unless another was quicker.
  [[noreturn]] LOCKSTEP_COLD void give_up(const failure_notice& notice) const {
    member_.failures().report(notice);
    const failure_notice* const first = member_.failures().first_report();
    throw_notice(call_, first != nullptr ? *first : notice, member_.size());
  }

  void require_reachable(const missing_rank& missing) const {
    if (missing.state != presence::left && missing.state != presence::dead) return;
    const char* const how = missing.state == presence::left
                                ? "it finished, or left its communicator,"
                                : "its process ended, by a signal or a call to exit,";
    give_up(failure_notice::of_rank(in_job(missing.rank),
                                    text(how, " while rank ", member_.rank(), " waited in ",
                                         state_.mine.numbered(), whereabouts({missing}))));
  }

  [[noreturn]] LOCKSTEP_COLD void time_out(const std::vector<missing_rank>& absent) const {
    const double seconds = member_.limits().timeout;
    give_up(failure_notice::of_timeout(
        job_ranks(absent), seconds,
        text(names_of(absent), absent.empty() ? " did not end" : " did not arrive", " within ",
             seconds, " s\n  rank ", member_.rank(), " waited in ", state_.mine.numbered(),
             describe(absent), "\n  If it is only slow, raise .timeout or LOCKSTEP_TIMEOUT.")));
  }

  [[nodiscard]] bool holds_up_the_rank() const noexcept {
    return member_.has_one_thread() &&
           (state_.awaited_call == nullptr ||
            state_.awaited_call->load() >= state_.mine.position.sequence);
  }

  /// The last rank to post its note finds the ring, so the looks can grow rarer.
  void look_for_deadlock(double waited, const std::vector<missing_rank>& absent) {
    const int awaited = absent.empty() ? -1 : in_job(absent.front().rank);
    if (note_ && std::exchange(note_->awaited, awaited) != awaited)
      member_.failures().publish_wait(note_.get());
    if (waited < next_look_ || !holds_up_the_rank()) return;
    const std::vector<wait_note> notes = member_.failures().published_waits();
    if (!note_) {
      // Collectives of the whole job cannot deadlock among themselves.
      if (state_.mine.position.channel == world_channel && notes.empty()) return;
      note_ = std::make_unique<wait_note>(member_.note_for(
          state_.mine, group_, state_.partner == everyone ? everyone : in_job(state_.partner)));
      note_->awaited = awaited;
      member_.failures().publish_wait(note_.get());
      posted_at_ = waited;
    }
    next_look_ = waited + (waited - posted_at_);
    const std::string words = explain_deadlock(*note_, notes);
    if (!words.empty()) give_up(failure_notice::of_mismatch({}, words));
  }

  call_info call_;
  job_state& member_;
  control_plane& control_;
  const std::vector<int>& members_;
  std::int64_t group_;
  call_state& state_;
  double dissent_at_ = infinity;
  double next_look_ = patience_before_note;
  double posted_at_ = 0;
  std::unique_ptr<wait_note> note_;
};

}  // namespace lockstep::detail
