// The TCP transport's failure channel. It owns the rank's `relay_client`, and shares it among the
// rank's groups and threads.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <vector>

#include "lockstep/comm/detail/bootstrap/relay_client.hpp"
#include "lockstep/comm/detail/transport/transport.hpp"
#include "lockstep/core/detail/function_ref.hpp"

namespace lockstep::detail {

// The ranks have the same `protocol_version`, and so the same layout of these records.

template <class Record>
std::string_view bytes_of_record(const Record& record) noexcept {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

/// False if `bytes` has the wrong size.
template <class Record>
bool read_record(std::string_view bytes, Record& record) noexcept {
  if (bytes.size() != sizeof record) return false;
  bytes.copy(reinterpret_cast<char*>(&record), sizeof record);
  return true;
}

LOCKSTEP_LAZY
class basic_tcp_failure_channel final : public failure_channel {
 public:
  /// `join` connects the endpoint.
  basic_tcp_failure_channel(int rank, int size, function_ref<void(link_endpoint&)> join)
      : client_(rank, size, join) {}

  [[nodiscard]] int rank() const noexcept { return client_.rank(); }
  [[nodiscard]] int size() const noexcept { return client_.size(); }
  [[nodiscard]] int machines() const noexcept { return client_.machines(); }

  [[nodiscard]] bool is_local(int job_rank) const noexcept {
    return std::binary_search(client_.local_ranks().begin(), client_.local_ranks().end(), job_rank);
  }

  /// Calls `work(client)` under the lock.
  template <class Work>
  void with_client(const Work& work) {
    const std::scoped_lock lock(mutex_);
    work(client_);
  }

  LOCKSTEP_COLD void report(const failure_record& failure) noexcept override {
    const std::scoped_lock lock(mutex_);
    try {
      client_.report(failure);
    } catch (...) {  // Out of memory. The others will learn of it when this rank leaves.
      return;
    }
  }

  [[nodiscard]] const failure_record* first_report() const noexcept override {
    return client_.failure();
  }

  void poll() override {
    const std::scoped_lock lock(mutex_);
    if (!has_reader_) client_.progress();
  }

  LOCKSTEP_COLD void report_dead_ranks() override {
    const std::scoped_lock lock(mutex_);
    if (!has_reader_) client_.progress();
    for (const auto [id, gone] : client_.departures()) {
      if (gone.kind != departure::cause::left_group && gone.kind != departure::cause::finished) {
        return client_.report_loss(gone);
      }
    }
  }

  LOCKSTEP_COLD void publish_wait(const wait_record* wait) override {
    if (size() > most_ranks_with_waits) return;
    const std::scoped_lock lock(mutex_);
    client_.publish_wait(wait == nullptr ? "" : bytes_of_record(*wait));
  }

  [[nodiscard]] LOCKSTEP_COLD std::vector<wait_record> published_waits() override {
    const std::scoped_lock lock(mutex_);
    std::vector<wait_record> waits;
    for (const auto [author, bytes] : client_.waits()) {
      wait_record wait;
      if (read_record(bytes, wait) && wait.rank == author) waits.push_back(wait);
    }
    return waits;
  }

  /// Receives until `is_done(client)`, or the time `until`. One thread reads for all that wait.
  template <class IsDone>
  void await(double until, const IsDone& is_done) {
    std::unique_lock lock(mutex_);
    for (bool first = true; !is_done(client_) && (first || now() < until); first = false) {
      const double nap = sleep_seconds_until(until);
      if (has_reader_ || client_.is_closed()) {
        received_.wait_for(lock, std::chrono::nanoseconds(static_cast<std::int64_t>(nap * 1e9)));
        continue;
      }
      const bool sending = client_.is_sending();
      has_reader_ = true;
      lock.unlock();
      client_.await_traffic(sending, nap);
      lock.lock();
      has_reader_ = false;
      received_.notify_all();
      client_.progress();
    }
  }

  LOCKSTEP_COLD void leave_group(std::int64_t group) noexcept {
    const std::scoped_lock lock(mutex_);
    try {
      client_.leave_group(group);
    } catch (...) {  // Out of memory. The others will learn of it at their deadline.
      return;
    }
  }

 private:
  /// Every wait goes to every rank, which a large job could not afford.
  static constexpr int most_ranks_with_waits = 64;

  std::mutex mutex_;  // For all that follows.
  std::condition_variable received_;
  relay_client client_;
  bool has_reader_ = false;
};
using tcp_failure_channel = basic_tcp_failure_channel<>;

}  // namespace lockstep::detail
