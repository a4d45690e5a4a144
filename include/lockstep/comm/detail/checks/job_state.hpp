// The state that all of one rank's communicators share: the job's first error, the flight record,
// and the count of calls on each channel, which is a group or a pair of ranks in one. Any thread
// may use it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <forward_list>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>

#include "lockstep/comm/detail/checks/wait_monitor.hpp"
#include "lockstep/comm/detail/transport/transport.hpp"

namespace lockstep::detail {

/// How many calls the program has issued on a channel. The accesses are relaxed, with no
/// read-modify-write, since one thread at a time issues a channel's calls.
class channel_counter {
 public:
  channel_counter(std::int64_t id, std::int64_t group_id) noexcept : channel(id), group(group_id) {}

  [[nodiscard]] std::int64_t count() const noexcept {
    return count_.load(std::memory_order_relaxed);
  }

  std::int64_t increment() noexcept {
    const std::int64_t next = count() + 1;
    count_.store(next, std::memory_order_relaxed);
    return next;
  }

  std::int64_t channel;
  std::int64_t group;  ///< The channel of its group, which differs for a pair of ranks.

 private:
  std::atomic<std::int64_t> count_ = 0;
};

LOCKSTEP_LAZY
class basic_job_state {
 public:
  LOCKSTEP_COLD basic_job_state(std::shared_ptr<failure_channel> failures, int rank, int size,
                                timeouts limits)
      : failures_(std::move(failures)),
        rank_(rank),
        size_(size),
        limits_(std::move(limits)),
        own_record_(failures_->record_of(rank) == nullptr ? std::make_unique<flight_ring>()
                                                          : nullptr),
        record_(own_record_ ? *own_record_ : *failures_->record_of(rank)) {}

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] failure_channel& failures() const noexcept { return *failures_; }
  [[nodiscard]] const timeouts& limits() const noexcept { return limits_; }
  [[nodiscard]] flight_ring& record() const noexcept { return record_; }
  [[nodiscard]] clock_sample started_at() const noexcept { return started_at_; }

  /// A rank's flight record, or null if it is not in memory that this rank can read.
  [[nodiscard]] const flight_ring* record_of(int rank) const noexcept {
    return rank == rank_ ? &record_ : failures_->record_of(rank);
  }

  /// Relaxed, since the error itself is behind the mutex.
  [[nodiscard]] bool has_failed() const noexcept {
    return has_error_.load(std::memory_order_relaxed) || failures_->first_report() != nullptr;
  }

  [[nodiscard]] LOCKSTEP_COLD std::exception_ptr first_error() const {
    const std::scoped_lock lock(mutex_);
    return first_error_;
  }

  /// What a `run` function throws although the rank's body returned: the first error, if this rank
  /// has aborted, or if an asynchronous call failed and the program never saw that. Else null.
  [[nodiscard]] LOCKSTEP_COLD std::exception_ptr unhandled_error() const {
    const std::scoped_lock lock(mutex_);
    const bool is_unobserved = has_async_failure_.load() && !was_failure_awaited_.load();
    return has_aborted_ || is_unobserved ? first_error_ : nullptr;
  }

  /// An asynchronous call has failed. The program sees that by waiting for it, or in its next
  /// blocking call.
  void mark_async_failure() noexcept { has_async_failure_.store(true); }
  void mark_failure_awaited() noexcept { was_failure_awaited_.store(true); }
  void mark_failure_observed() noexcept {
    if (has_async_failure_.load(std::memory_order_relaxed)) has_async_failure_.store(false);
  }

  /// Keeps the first error, and tells the other ranks unless the job has failed already.
  LOCKSTEP_COLD void fail(const std::exception_ptr& thrown) {
    if (keep_first(thrown, false))
      failures_->report(
          failure_record::of_rank(rank_, reason_of(thrown), is_users_exception(thrown)));
  }

  LOCKSTEP_COLD void abort(const call_info& call, std::string_view reason) {
    keep_first(
        std::make_exception_ptr(explain_failure(call, rank_, reason, /*is_users_text=*/true)),
        true);
    failures_->report(failure_record::of_rank(rank_, reason, /*is_users_text=*/true));
  }

  /// Keeps this rank in a subgroup that an exception destroyed, until the program's next call. If
  /// it left now, its peers would report that before the exception's reason could reach them.
  LOCKSTEP_COLD void defer_leaving(std::shared_ptr<control_plane> subgroup_control) {
    const std::scoped_lock lock(mutex_);
    deferred_.push_front(std::move(subgroup_control));
    has_deferred_.store(true, std::memory_order_relaxed);
  }

  /// Every call starts with this. It tracks whether several threads make calls, and leaves the
  /// subgroups of `defer_leaving`, since the program has evidently handled that exception.
  void register_call() {
    const std::thread::id caller = std::this_thread::get_id();
    std::thread::id first = first_thread_.load(std::memory_order_relaxed);
    // Relaxed, since nothing but the identity is published.
    if (first == std::thread::id() &&
        first_thread_.compare_exchange_strong(first, caller, std::memory_order_relaxed)) {
      first = caller;
    }
    if (caller != first) has_many_threads_.store(true, std::memory_order_relaxed);
    if (has_deferred_.load(std::memory_order_relaxed)) leave_deferred();
  }

  /// If so, one waiting call blocks the whole rank, as far as can be told.
  [[nodiscard]] bool has_one_thread() const noexcept {
    return !has_many_threads_.load(std::memory_order_relaxed);
  }

  /// The result lasts until `close_channels(group)`.
  LOCKSTEP_COLD channel_counter& open_channel(std::int64_t channel, std::int64_t group) {
    const std::scoped_lock lock(mutex_);
    auto before = channels_.before_begin();
    for (auto at = channels_.begin(); at != channels_.end() && at->channel < channel; ++at)
      before = at;
    return *channels_.emplace_after(before, channel, group);
  }

  /// Closes a group's own channel and those of its pairs.
  LOCKSTEP_COLD void close_channels(std::int64_t group) {
    const std::scoped_lock lock(mutex_);
    channels_.remove_if([&](const channel_counter& each) { return each.group == group; });
  }

  /// What this rank publishes while it waits in `call`.
  [[nodiscard]] LOCKSTEP_COLD wait_record describe_wait(const signature& call, std::int64_t group,
                                                        int partner) const {
    wait_record wait = {rank_, partner, group, -1, 0, {}, call};
    const std::scoped_lock lock(mutex_);
    for (const channel_counter& each : channels_) {
      const std::size_t index = to_size(wait.channels++);
      // The count is current, since only a rank whose calls all come from one thread gets here.
      if (index < wait_record::most_channels) wait.progress[index] = {each.channel, each.count()};
    }
    return wait;
  }

 private:
  /// Returns whether `thrown` is the first.
  LOCKSTEP_COLD bool keep_first(const std::exception_ptr& thrown, bool is_abort) {
    const std::scoped_lock lock(mutex_);
    has_aborted_ = has_aborted_ || is_abort;
    if (first_error_) return false;
    first_error_ = thrown;
    has_error_.store(true, std::memory_order_relaxed);
    return true;
  }

  LOCKSTEP_COLD void leave_deferred() {
    const std::scoped_lock lock(mutex_);
    deferred_.clear();
    has_deferred_.store(false, std::memory_order_relaxed);
  }

  std::shared_ptr<failure_channel> failures_;
  int rank_;
  int size_;
  timeouts limits_;
  std::unique_ptr<flight_ring> own_record_;
  flight_ring& record_;
  clock_sample started_at_ = clock_sample::take();
  std::atomic<std::thread::id> first_thread_ = std::thread::id();
  std::atomic<bool> has_async_failure_ = false;
  std::atomic<bool> was_failure_awaited_ = false;
  std::atomic<bool> has_many_threads_ = false;
  std::atomic<bool> has_error_ = false;
  std::atomic<bool> has_deferred_ = false;
  mutable std::mutex mutex_;  // For all that follows.
  std::exception_ptr first_error_;
  bool has_aborted_ = false;
  std::forward_list<std::shared_ptr<control_plane>> deferred_;
  std::forward_list<channel_counter> channels_;  // In ascending order.
};
using job_state = basic_job_state<>;

}  // namespace lockstep::detail
