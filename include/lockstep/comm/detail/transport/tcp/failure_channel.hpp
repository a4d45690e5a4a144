// One rank's control link, shared between its groups and its threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/relay_client.hpp"
#include "lockstep/comm/detail/transport/transport.hpp"

namespace lockstep::detail {

// The ranks have the same version of the link, and so the same layout of these records.

template <class Record>
std::string_view bytes_of_record(const Record& record) noexcept {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

template <class Record>
std::optional<Record> record_from(std::string_view bytes) noexcept {
  if (bytes.size() != sizeof(Record)) return std::nullopt;
  Record record;
  bytes.copy(reinterpret_cast<char*>(&record), sizeof record);
  return record;
}

LOCKSTEP_LAZY
class tcp_failure_channel final : public failure_channel {
 public:
  /// At its end, a rank that carries others' link waits up to `timeouts` seconds for them.
  tcp_failure_channel(place_on_link place, int rank, int size, double timeouts)
      : end_(std::move(place), rank, size) {
    end_.set_patience(timeouts);
  }

  [[nodiscard]] int rank() const noexcept { return end_.rank(); }
  [[nodiscard]] int size() const noexcept { return end_.size(); }
  [[nodiscard]] int machines() const noexcept { return end_.machines(); }

  [[nodiscard]] bool is_here(int job_rank) const noexcept {
    return std::binary_search(end_.neighbours().begin(), end_.neighbours().end(), job_rank);
  }

  void report(const failure_notice& notice) noexcept override {
    const std::scoped_lock lock(mutex_);
    if (has_notice_.load(std::memory_order_relaxed)) return;
    keep(notice);
    try {
      end_.report(to_wire(notice));
    } catch (...) {  // Out of memory. The others will learn of it when this rank leaves.
      return;
    }
  }

  /// Acquires the notice, which is written once.
  [[nodiscard]] const failure_notice* first_report() const noexcept override {
    return has_notice_.load(std::memory_order_acquire) ? &notice_ : nullptr;
  }

  void poll() override {
    use([&](relay_client<>& end) {
      if (!has_listener_) end.listen();
    });
  }

  void report_losses() override {
    using manner = departure::manner;
    use([&](relay_client<>& end) {
      if (!has_listener_) end.listen();
      for (const departure& news : end.departures()) {
        if (news.how == manner::left_group || news.how == manner::finished) continue;
        return end.report({news.how == manner::cut_off ? news.backend : news.ranks.front(),
                           news.how == manner::died ? std::string(rank_died) : news.reason});
      }
    });
  }

  void publish_wait(const wait_note* note) override {
    if (size() > most_ranks_with_notes) return;
    use([&](relay_client<>& end) { end.post_note(note == nullptr ? "" : bytes_of_record(*note)); });
  }

  [[nodiscard]] std::vector<wait_note> published_waits() override {
    std::vector<wait_note> posted;
    use([&](const relay_client<>& end) {
      for (const auto& [author, bytes] : end.notes()) {
        const std::optional<wait_note> note = record_from<wait_note>(bytes);
        if (note && note->rank == author) posted.push_back(*note);
      }
    });
    return posted;
  }

  /// Calls `work(link)` with the other threads kept out.
  template <class Work>
  void use(const Work& work) {
    const std::scoped_lock lock(mutex_);
    work(end_);
    adopt_failure();
  }

  /// Listens until `is_done(link)`, or the time `until`. One thread reads for all that wait.
  template <class IsDone>
  void await(double until, const IsDone& is_done) {
    std::unique_lock lock(mutex_);
    for (bool first = true; !is_done(end_) && (first || now() < until); first = false) {
      const double nap = nap_until(until);
      if (has_listener_ || end_.has_ended()) {
        heard_.wait_for(lock, std::chrono::duration<double>(nap));
        continue;
      }
      const bool sending = end_.is_sending();
      has_listener_ = true;
      lock.unlock();
      end_.await_traffic(sending, nap);
      lock.lock();
      has_listener_ = false;
      heard_.notify_all();
      end_.listen();
      adopt_failure();
    }
  }

  void leave_group(std::int64_t group) noexcept {
    try {
      use([&](relay_client<>& end) { end.leave_group(group); });
    } catch (...) {  // Out of memory. The others will learn of it at their deadline.
      return;
    }
  }

 private:
  /// Every note goes to every rank, which a large job could not afford.
  static constexpr int most_ranks_with_notes = 64;

  using cause = failure_notice::cause;

  static link_failure to_wire(const failure_notice& notice) {
    link_failure failure{notice.kind == cause::timeout    ? link_failure::timeout
                         : notice.kind == cause::mismatch ? link_failure::mismatch
                                                          : notice.culprit,
                         std::string(notice.message.view()),
                         {},
                         notice.seconds,
                         {notice.position.channel, notice.position.sequence}};
    for (const auto& [begin, end] : notice.missing) {
      for (int rank = begin; rank < end; ++rank) failure.missing.push_back(rank);
    }
    return failure;
  }

  void adopt_failure() noexcept {
    if (!end_.failure() || has_notice_.load(std::memory_order_relaxed)) return;
    const auto& [culprit, reason, missing, seconds, call] = *end_.failure();
    keep(culprit == link_failure::timeout ? failure_notice::of_timeout(missing, seconds, reason)
         : culprit == link_failure::mismatch
             ? failure_notice::of_mismatch({call.channel, call.number}, reason)
             : failure_notice::of_rank(culprit, reason));
  }

  void keep(const failure_notice& notice) noexcept {
    notice_ = notice;
    has_notice_.store(true, std::memory_order_release);
  }

  std::mutex mutex_;  // For all that follows. Readers of the notice need only the flag.
  std::condition_variable heard_;
  relay_client<> end_;
  bool has_listener_ = false;
  failure_notice notice_ = {};
  std::atomic<bool> has_notice_ = false;
};

}  // namespace lockstep::detail
