// The slow path of a call: it waits for the other ranks, and turns a mismatch, a dead rank, a
// deadlock or a timeout into an error.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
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
  /// For a call on the worker: `call_worker::awaited_call`.
  const std::atomic<std::int64_t>* awaited_call = nullptr;
  bool has_waited = false;
  /// Set with a mismatch that is not reported yet, so that the caller can name the tensor.
  bool only_lists_differ = false;
  /// Set while the program runs on inside the call, as in a `gradient_reducer`'s step.
  bool stays_open = false;
};

/// Lives for one wait. Ranks are numbered as in the group, unless a name says otherwise.
LOCKSTEP_LAZY
class basic_waiter {
 public:
  /// `members` are the group's ranks in the job, and `group` is its channel.
  basic_waiter(const call_info& call, job_state& job, control_plane& control,
               const std::vector<int>& members, std::int64_t group, call_state& state) noexcept
      : call_(call),
        job_(job),
        control_(control),
        members_(members),
        group_(group),
        state_(state) {}

  basic_waiter(const basic_waiter&) = delete;
  basic_waiter& operator=(const basic_waiter&) = delete;

  ~basic_waiter() {
    if (published_) job_.failures().publish_wait(nullptr);
  }

  /// Returns once the round is complete and all ranks agree.
  void until_agreed() {
    until([this](double seconds) {
      const round_status seen = control_.await(seconds);
      if (seen.straggler >= 0) state_.straggler = seen.straggler;
      if (seen.mismatch) handle_mismatch(seen.complete);
      return seen.complete && !seen.mismatch;
    });
  }

  /// Returns once `finish` succeeds. Throws if the job fails first, or at the deadline.
  __attribute__((noinline)) void until(wait_attempt finish) {
    wait_monitor monitor(call_, job_.limits());
    state_.has_waited = true;
    monitor.run([&](double seconds) { return finish(seconds) || check_job(finish, monitor); },
                [&] { time_out(); },
                [&] {
                  return text("\n  rank ", job_.rank(), " waits for ", names_of(absent_),
                              describe_absent());
                });
  }

  /// Fails the job with a mismatch that `lines` explain.
  [[noreturn]] LOCKSTEP_COLD void disagree(std::string_view headline, std::string_view lines,
                                           std::string_view remedy) const {
    const std::string message =
        text(headline, lines, recent_calls(job_.record(), state_.mine.position), "\n  ", remedy);
    if (!state_.only_lists_differ) {
      job_.failures().report(failure_record::of_mismatch(state_.mine.position, message));
    }
    auto made = error_from_lines<collective_mismatch>(call_, message);
    made.sequence = state_.mine.position.sequence;
    for (int rank = 0; rank < size(); ++rank) {
      const std::optional<signature> theirs = signature_of(rank);
      made.calls.push_back(theirs ? theirs->describe() : "");
    }
    throw std::move(made);
  }

 private:
  using missing_ranks = std::vector<missing_rank>;

  /// Seconds that a mismatch waits for the other ranks, so as to show every rank's call.
  static constexpr double grace = 0.4;
  /// Seconds of waiting before a rank publishes its wait for the search for deadlocks.
  static constexpr double first_deadlock_check = 0.1;

  static void pause() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

  [[nodiscard]] int size() const noexcept { return static_cast<int>(members_.size()); }
  [[nodiscard]] int in_job(int rank) const noexcept { return members_[to_size(rank)]; }

  /// After a failed attempt: throws if the wait is hopeless. Returns whether a further attempt
  /// succeeded meanwhile.
  LOCKSTEP_COLD bool check_job(wait_attempt finish, const wait_monitor& monitor) {
    for (double failed_at = infinity;;) {
      // Read before a last attempt, since a rank that failed after its part has done that part.
      job_.failures().poll();
      const failure_record* const failure = job_.failures().first_report();
      absent_ = control_.absent();
      if (finish(0)) return true;
      if (failure == nullptr) break;
      // The call's own round may explain a mismatch better.
      failed_at = std::min(failed_at, now());
      const bool is_ours = failure->kind == failure_record::cause::mismatch &&
                           failure->position.channel == state_.mine.position.channel &&
                           failure->position.sequence > 0;
      if (!is_ours || now() >= failed_at + grace) throw_failure(call_, *failure, job_.size());
      pause();
      if (finish(max_sleep)) return true;
    }
    for (const missing_rank& missing : absent_) require_reachable(missing);
    const double waited = monitor.waited();
    if (waited < job_.limits().timeout) check_for_deadlock(waited);
    return false;
  }

  /// The signature with which `rank` entered this call, if that is known.
  [[nodiscard]] LOCKSTEP_COLD std::optional<signature> signature_of(int rank) const {
    if (in_job(rank) == job_.rank()) return state_.mine;
    if (state_.partner != everyone && rank != state_.partner) return std::nullopt;
    const auto is_this = [&](const signature& each) {
      return each.position == state_.mine.position;
    };
    if (const flight_ring* const record = job_.record_of(in_job(rank))) {
      const auto found = record->last(1, is_this);
      return found.empty() ? std::nullopt : std::optional(found.front().call);
    }
    const std::optional<signature> theirs = control_.last_call(rank);
    return theirs && is_this(*theirs) ? theirs : std::nullopt;
  }

  [[nodiscard]] LOCKSTEP_COLD rank_signatures known_signatures() const {
    rank_signatures known;
    for (int rank = 0; rank < size(); ++rank) {
      if (const auto theirs = signature_of(rank)) known.add(in_job(rank), *theirs);
    }
    return known;
  }

  /// Some rank's signature differs. Throws, unless more signatures should soon be known.
  LOCKSTEP_COLD void handle_mismatch(bool complete) {
    mismatch_at_ = std::min(mismatch_at_, now());
    job_.failures().poll();
    const bool reported = job_.failures().first_report() != nullptr;
    const missing_ranks absent = control_.absent();
    const rank_signatures known = known_signatures();
    const std::size_t expected = state_.partner == everyone ? members_.size() : 2;
    const bool all_known = known.size() + absent.size() >= expected;
    // Naming the tensor that differs takes every rank.
    const bool lists = all_known && known.differ_only_in_lists();
    if (lists && !complete && !reported) {
      mismatch_at_ = now();  // The last rank needs the grace, between announcing and recording.
      return;
    }
    if (!(all_known && (complete || reported)) && now() < mismatch_at_ + grace) return pause();
    state_.only_lists_differ = lists && complete && !reported;
    missing_ranks to_come;
    for (const missing_rank& missing : absent) {
      if (!signature_of(missing.rank)) to_come.push_back(missing);
    }
    disagree(
        text("the ranks disagree about ", state_.partner == everyone ? "collective" : "message",
             " #", state_.mine.position.sequence),
        text(known.lines(), to_come.empty() ? "" : "\n  still to come: " + names_of(to_come),
             last_activity(to_come)),
        known.remedy());
  }

  [[nodiscard]] LOCKSTEP_COLD std::vector<int> job_ranks(const missing_ranks& absent) const {
    std::vector<int> ranks(absent.size());
    for (std::size_t i = 0; i < ranks.size(); ++i) ranks[i] = in_job(absent[i].rank);
    return sorted_ranks(ranks);
  }

  [[nodiscard]] LOCKSTEP_COLD std::string names_of(const missing_ranks& absent) const {
    return absent.empty() ? "the transfer" : rank_list(job_ranks(absent));
  }

  /// Lines that say what each of the first few ranks did last, or whom it waits for in turn.
  [[nodiscard]] LOCKSTEP_COLD std::string last_activity(const missing_ranks& absent) const {
    std::string lines;
    std::vector<wait_record> waits = job_.failures().published_waits();
    for (wait_record& wait : waits) {
      if (wait.call.position.channel == state_.mine.position.channel) wait.awaited = -1;
    }
    for (std::size_t i = 0; i < std::min(absent.size(), most_described); ++i) {
      int rank = in_job(absent[i].rank);
      const std::string chain = absent[i].state == liveness::alive ? follow_waits(rank, waits) : "";
      const flight_ring* const record = job_.record_of(rank);
      lines += chain;
      if (record != nullptr) {
        lines += describe_last_call(rank, latest_call(*record), true, absent[i].state);
      } else if (chain.empty()) {
        lines +=
            describe_last_call(rank, control_.last_call(absent[i].rank), false, absent[i].state);
      }
    }
    return lines;
  }

  [[nodiscard]] LOCKSTEP_COLD std::string describe_absent() const {
    if (control_.silent_relay() >= 0) {
      return text("\n  rank ", control_.silent_relay(),
                  " passes this group's calls between machines, ",
                  "and does not answer; it may be stopped");
    }
    std::string lines = last_activity(absent_);
    if (mismatch_at_ < infinity)
      lines += "\n  besides, the lists of those that came differ:" + known_signatures().lines();
    return lines;
  }

  /// Reports `failure`, and throws the job's first failure, which may be another rank's.
  [[noreturn]] LOCKSTEP_COLD void fail_job(const failure_record& failure) const {
    job_.failures().report(failure);
    const failure_record* const first = job_.failures().first_report();
    throw_failure(call_, first != nullptr ? *first : failure, job_.size());
  }

  void require_reachable(const missing_rank& missing) const {
    if (missing.state != liveness::left && missing.state != liveness::dead) return;
    const char* const how = missing.state == liveness::left
                                ? "it finished, or left its communicator,"
                                : "its process ended, by a signal or a call to exit,";
    fail_job(failure_record::of_rank(in_job(missing.rank),
                                     text(how, " while rank ", job_.rank(), " waited in ",
                                          state_.mine.numbered(), last_activity({missing}))));
  }

  [[noreturn]] LOCKSTEP_COLD void time_out() const {
    const double seconds = job_.limits().timeout;
    const int silent = control_.silent_relay();
    fail_job(failure_record::of_timeout(
        silent >= 0 ? std::vector<int>(1, silent) : job_ranks(absent_), seconds,
        text(silent >= 0
                 ? text("rank ", silent, " did not answer")
                 : names_of(absent_) + (absent_.empty() ? " did not end" : " did not arrive"),
             " within ", seconds, " s\n  rank ", job_.rank(), " waited in ", state_.mine.numbered(),
             describe_absent(), "\n  If it is only slow, raise .timeout or LOCKSTEP_TIMEOUT.")));
  }

  /// Whether the rank can make no other call until this one ends.
  [[nodiscard]] bool blocks_the_rank() const noexcept {
    return job_.has_one_thread() && (state_.awaited_call == nullptr ||
                                     state_.awaited_call->load() >= state_.mine.position.sequence);
  }

  /// The last rank to publish its wait finds the cycle at once, so the checks can grow rarer.
  LOCKSTEP_COLD void check_for_deadlock(double waited) {
    const int awaited = absent_.empty() ? -1 : in_job(absent_.front().rank);
    if (published_ && std::exchange(published_->awaited, awaited) != awaited)
      job_.failures().publish_wait(published_.get());
    if (waited < next_check_ || !blocks_the_rank()) return;
    const std::vector<wait_record> waits = job_.failures().published_waits();
    if (!published_) {
      // Collectives of the whole job cannot deadlock among themselves.
      if (state_.mine.position.channel == world_channel && waits.empty()) return;
      published_ = std::make_unique<wait_record>(job_.describe_wait(
          state_.mine, group_, state_.partner == everyone ? everyone : in_job(state_.partner)));
      published_->awaited = awaited;
      job_.failures().publish_wait(published_.get());
      published_at_ = waited;
    }
    next_check_ = waited + (waited - published_at_);
    const std::string message = explain_deadlock(*published_, waits);
    if (!message.empty()) fail_job(failure_record::of_mismatch({}, message));
  }

  call_info call_;
  job_state& job_;
  control_plane& control_;
  const std::vector<int>& members_;
  std::int64_t group_;
  call_state& state_;
  missing_ranks absent_;  // As of the last `check_job`.
  double mismatch_at_ = infinity;
  double next_check_ = first_deadlock_check;
  double published_at_ = 0;
  std::unique_ptr<wait_record> published_;
};
using waiter = basic_waiter<>;

}  // namespace lockstep::detail
