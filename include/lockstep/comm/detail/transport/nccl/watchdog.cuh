// A thread that watches a rank's NCCL work, and aborts it when the job fails. NCCL has no deadline
// and does not notice a dead peer, so without this a stream could wait for ever.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/checks/job_state.hpp"
#include "lockstep/comm/detail/transport/nccl/stream_waiter.cuh"
#include "lockstep/core/detail/start_thread.hpp"

namespace lockstep::detail {

/// What the watchdog knows of one NCCL communicator. All of it is under the watchdog's mutex.
LOCKSTEP_LAZY
struct basic_nccl_comm_state {
  /// A call on a stream, and the event recorded after it.
  struct work {
    cudaEvent_t done;
    signature call;
  };

  /// Null once it is aborted. NCCL may write it late, so it has an address of its own.
  std::unique_ptr<ncclComm_t> handle = std::make_unique<ncclComm_t>();
  std::deque<work> pending;
  double last_progress = 0;  ///< When `pending` last shrank, or stopped being empty.
  std::vector<cudaEvent_t> spare_events;
  bool is_launching = false;  ///< The rank waits on the host, for NCCL's own thread.
  bool was_captured = false;  ///< A graph may replay its work unseen.
};
using nccl_comm_state = basic_nccl_comm_state<>;

/// One serves all the NCCL communicators of a rank.
LOCKSTEP_LAZY
class basic_nccl_watchdog {
 public:
  using waiter_type = nccl_stream_waiter<basic_nccl_watchdog>;

  basic_nccl_watchdog(std::shared_ptr<job_state> job, int device)
      : job_(std::move(job)),
        device_(device),
        waiter_(std::make_shared<waiter_type>(job_->size())),
        thread_(start_thread([this] { watch(); })) {}
  basic_nccl_watchdog(const basic_nccl_watchdog&) = delete;
  basic_nccl_watchdog& operator=(const basic_nccl_watchdog&) = delete;

  ~basic_nccl_watchdog() {
    {
      const std::scoped_lock held(mutex_);
      is_stopping_ = true;
    }
    woken_.notify_all();
    thread_.join();
  }

  [[nodiscard]] const std::shared_ptr<waiter_type>& waiter() const noexcept { return waiter_; }
  [[nodiscard]] job_state& job() const noexcept { return *job_; }
  [[nodiscard]] int device() const noexcept { return device_; }

  /// NCCL allows one thread at a time in a communicator, even to abort it.
  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  nccl_comm_state& add_comm() {
    const std::scoped_lock held(mutex_);
    return comms_.emplace_back();
  }

  /// Waits until the communicator's work has ended or been aborted, and then frees it.
  void remove_comm(nccl_comm_state& comm) {
    std::unique_lock held(mutex_);
    for (check_all(false); !comm.pending.empty() && !failed_at_; check_all(false)) {
      woken_.wait_for(held, std::chrono::milliseconds(1));
    }
    while (failed_at_ && !has_aborted_) woken_.wait_for(held, std::chrono::milliseconds(1));
    std::vector<nccl_teardown> teardowns = std::exchange(aborts_, {});
    if (*comm.handle != nullptr) {
      teardowns.push_back(start_teardown(*comm.handle, device_, comm.is_launching));
    }
    for (const auto& work : comm.pending) comm.spare_events.push_back(work.done);
    for (cudaEvent_t event : comm.spare_events) static_cast<void>(cudaEventDestroy(event));
    comms_.remove_if([&](const nccl_comm_state& each) { return &each == &comm; });
    held.unlock();
    const double deadline = now() + nccl_teardown_seconds;
    for (const nccl_teardown& is_done : teardowns) {
      while (!is_done->load() && now() < deadline) sleep_seconds(2e-4);
    }
  }

  /// Checks all the work now, for a thread that has waited `waited` seconds for a stream.
  bool has_job_failed(double waited) {
    const std::scoped_lock held(mutex_);
    check_all(waited > seconds_before_peer_check);
    return failed_at_.has_value();
  }

  /// Fails the job, for a thread whose stream is still busy at the deadline.
  void time_out_stream() {
    const std::scoped_lock held(mutex_);
    check_all(true);  // A cause that can be found explains more than a timeout.
    report_timeout("its stream, which has held NCCL work");
    waiter_->fail(*failures_.first_report());
    check_all(false);
  }

 private:
  /// How long work may stand still before the rank looks for dead peers.
  static constexpr double seconds_before_peer_check = 0.05;
  /// An aborted kernel may pass garbage on, so the other ranks must learn of the failure first.
  static constexpr double seconds_before_abort = 0.1;

  void watch() noexcept {
    static_cast<void>(cudaSetDevice(device_));  // Or this thread would open a context on GPU 0.
    // In any other mode, its queries would break another thread's graph capture.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode));
    for (std::unique_lock held(mutex_); !is_stopping_;
         woken_.wait_for(held, std::chrono::milliseconds(20))) {
      try {
        check_all(false);
        if (failed_at_ && !has_aborted_ && now() >= *failed_at_ + seconds_before_abort) abort_all();
      } catch (...) {
        report("it ran out of memory or threads");
      }
    }
  }

  /// Retires finished work, and looks for failures. An abort also lets a stream finish, so work
  /// counts as good only if it had finished before a poll that found no failure.
  void check_all(bool checks_peers) {
    if (failed_at_) return;
    std::vector<std::size_t> finished;
    for (const nccl_comm_state& comm : comms_) finished.push_back(count_finished(comm));
    failures_.poll();
    if (failures_.first_report() == nullptr) {
      auto count = finished.begin();
      for (nccl_comm_state& comm : comms_) {
        for (std::size_t left = *count++; left > 0; --left) {
          comm.spare_events.push_back(comm.pending.front().done);
          comm.pending.pop_front();
          comm.last_progress = now();
        }
        check(comm, checks_peers);
      }
    }
    const failure_record* const notice = failures_.first_report();
    if (notice == nullptr) return;
    failed_at_ = now();
    for (const nccl_comm_state& comm : comms_) {
      if (!comm.pending.empty() || comm.is_launching || comm.was_captured) waiter_->fail(*notice);
    }
  }

  std::size_t count_finished(const nccl_comm_state& comm) const {
    std::size_t count = 0;
    for (const auto& work : comm.pending) {
      const cudaError_t status = with_relaxed_capture([&] { return cudaEventQuery(work.done); });
      if (status == cudaErrorNotReady) break;
      if (status != cudaSuccess) {
        report(text("its GPU failed in or before ", work.call.numbered(), ": ",
                    cudaGetErrorString(status)));
        break;
      }
      ++count;
    }
    return count;
  }

  /// Reports a dead peer, NCCL's asynchronous error, or work that is past its deadline.
  void check(const nccl_comm_state& comm, bool checks_peers) {
    const bool is_busy = comm.is_launching || !comm.pending.empty();
    const double waited = is_busy ? now() - comm.last_progress : 0;
    const ncclResult_t status =
        comm.is_launching || *comm.handle == nullptr ? ncclSuccess : async_status_of(*comm.handle);
    // A peer's death explains more than the network error that it causes.
    if (checks_peers || is_nccl_failure(status) || waited > seconds_before_peer_check) {
      failures_.report_dead_ranks();
    }
    const auto call = [&] { return comm.pending.front().call.numbered(); };
    if (is_nccl_failure(status)) {
      report(text("NCCL failed", comm.pending.empty() ? "" : " in " + call(), ": ",
                  describe_nccl(status)));
    }
    if (!comm.pending.empty() && waited >= job_->limits().timeout) report_timeout(call());
  }

  void report(std::string_view reason) const {
    failures_.report(failure_record::of_rank(job_->rank(), reason));
  }

  void report_timeout(std::string_view awaited) const {
    const double timeout = job_->limits().timeout;
    failures_.report(failure_record::of_timeout(
        {}, timeout,
        text("work on the GPU did not end within ", timeout, " s\n  rank ", job_->rank(),
             " waited for ", awaited,
             "\n  Every rank had entered it, so look for a stopped process, a stuck GPU or a "
             "broken network. If it is only slow, raise .timeout or LOCKSTEP_TIMEOUT.")));
  }

  /// The aborts run at the same time, since each waits for the other communicators' kernels.
  void abort_all() {
    has_aborted_ = true;
    for (nccl_comm_state& comm : comms_) {
      if (*comm.handle == nullptr) continue;
      aborts_.push_back(start_teardown(std::exchange(*comm.handle, nullptr), device_, true));
    }
  }

  std::shared_ptr<job_state> job_;
  int device_;
  failure_channel& failures_ = job_->failures();
  std::shared_ptr<waiter_type> waiter_;
  std::mutex mutex_;  // For all that follows.
  std::condition_variable woken_;
  std::list<nccl_comm_state> comms_;
  std::vector<nccl_teardown> aborts_;
  std::optional<double> failed_at_;  // When this rank learned that the job has failed.
  bool has_aborted_ = false;
  bool is_stopping_ = false;
  std::thread thread_;
};
using nccl_watchdog = basic_nccl_watchdog<>;

}  // namespace lockstep::detail
