// What the communicators of one rank have in common. Any thread may use it.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/checks/wait_monitor.hpp"
#include "lockstep/comm/detail/transport/transport.hpp"

namespace lockstep::detail {

class job_state {
 public:
  job_state(std::shared_ptr<failure_channel> link, int rank, int size, timeouts limits)
      : link_(std::move(link)),
        rank_(rank),
        size_(size),
        limits_(std::move(limits)),
        own_record_(link_->record_of(rank) == nullptr ? std::make_unique<flight_ring>() : nullptr),
        record_(own_record_ ? *own_record_ : *link_->record_of(rank)) {}

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] failure_channel& failures() const noexcept { return *link_; }
  [[nodiscard]] const timeouts& limits() const noexcept { return limits_; }
  [[nodiscard]] flight_ring& record() const noexcept { return record_; }

  [[nodiscard]] moment joined_at() const noexcept { return joined_at_; }

  /// Null if it is out of reach.
  [[nodiscard]] const flight_ring* record_of(int rank) const noexcept {
    return rank == rank_ ? &record_ : link_->record_of(rank);
  }

  /// Whether anything has gone wrong. Relaxed, since the errors themselves are behind the mutex.
  [[nodiscard]] bool is_troubled() const noexcept {
    return has_error_.load(std::memory_order_relaxed) || link_->first_report() != nullptr;
  }

  [[nodiscard]] std::exception_ptr first_error() const {
    const std::scoped_lock lock(mutex_);
    return first_error_;
  }

  /// The first error, if this rank has aborted, or if only a call that nobody awaited has met it.
  [[nodiscard]] std::exception_ptr aborted() const {
    const std::scoped_lock lock(mutex_);
    return has_aborted_ || (is_unheard_.load() && !was_awaited_.load()) ? first_error_ : nullptr;
  }

  /// An asynchronous call has failed. The program learns of it by waiting, or by its next call.
  void note_unheard_failure() noexcept { is_unheard_.store(true); }
  void note_awaited_failure() noexcept { was_awaited_.store(true); }
  void note_blocking_call() noexcept {
    if (is_unheard_.load(std::memory_order_relaxed)) is_unheard_.store(false);
  }

  /// Keeps the first error, and tells the other ranks unless the job has failed already.
  void fail(const std::exception_ptr& thrown) {
    if (keep(thrown, false)) link_->report(failure_notice::of_rank(rank_, reason_of(thrown)));
  }

  void abort(const call_info& call, std::string_view reason) {
    keep(std::make_exception_ptr(explain_failure(call, rank_, reason)), true);
    link_->report(failure_notice::of_rank(rank_, reason));
  }

  /// Holds on to a subgroup that an exception destroyed. Were it to leave now, its peers would
  /// report that before the exception's reason could reach them.
  void keep_seat(std::shared_ptr<control_plane> abandoned) {
    const std::scoped_lock lock(mutex_);
    abandoned_.push_back(std::move(abandoned));
    has_abandoned_.store(true, std::memory_order_relaxed);
  }

  /// The exception has been dealt with, since the program is making a call again.
  void note_call() {
    const std::thread::id caller = std::this_thread::get_id();
    std::thread::id first = first_thread_.load(std::memory_order_relaxed);
    // Relaxed, since nothing but the identity is published.
    if (first == std::thread::id() &&
        first_thread_.compare_exchange_strong(first, caller, std::memory_order_relaxed)) {
      first = caller;
    }
    if (caller != first) {
      has_many_threads_.store(true, std::memory_order_relaxed);
    }
    if (!has_abandoned_.load(std::memory_order_relaxed)) return;
    const std::scoped_lock lock(mutex_);
    abandoned_.clear();
    has_abandoned_.store(false, std::memory_order_relaxed);
  }

  /// How many calls the program has issued on a channel. It lasts until `close`.
  std::atomic<std::int64_t>& progress(std::int64_t channel) {
    const std::scoped_lock lock(mutex_);
    return progress_[channel];
  }

  void close(std::int64_t channel) {
    const std::scoped_lock lock(mutex_);
    progress_.erase(channel);
  }

  /// Whether one waiting call holds up the whole rank, as far as can be told.
  [[nodiscard]] bool has_one_thread() const noexcept {
    return !has_many_threads_.load(std::memory_order_relaxed);
  }

  [[nodiscard]] wait_note note_for(const signature& call, std::int64_t group, int partner) const {
    wait_note note = {rank_, partner, group, -1, 0, {}, call};
    const std::scoped_lock lock(mutex_);
    for (const auto& [channel, count] : progress_) {
      const std::size_t place = to_size(note.channels++);
      // Relaxed: a note is made only while this thread is the one that counts.
      if (place < wait_note::most_channels)
        note.progress[place] = {channel, count.load(std::memory_order_relaxed)};
    }
    return note;
  }

 private:
  bool keep(const std::exception_ptr& thrown, bool aborting) {
    const std::scoped_lock lock(mutex_);
    has_aborted_ = has_aborted_ || aborting;
    if (first_error_) return false;
    first_error_ = thrown;
    has_error_.store(true, std::memory_order_relaxed);
    return true;
  }

  std::shared_ptr<failure_channel> link_;
  int rank_;
  int size_;
  timeouts limits_;
  std::unique_ptr<flight_ring> own_record_;
  flight_ring& record_;
  moment joined_at_;
  std::atomic<std::thread::id> first_thread_ = std::thread::id();
  std::atomic<bool> is_unheard_ = false;
  std::atomic<bool> was_awaited_ = false;
  std::atomic<bool> has_many_threads_ = false;
  std::atomic<bool> has_error_ = false;
  std::atomic<bool> has_abandoned_ = false;
  mutable std::mutex mutex_;  // For all that follows.
  std::exception_ptr first_error_;
  bool has_aborted_ = false;
  std::vector<std::shared_ptr<control_plane>> abandoned_;
  std::map<std::int64_t, std::atomic<std::int64_t>> progress_;
};

}  // namespace lockstep::detail
