// Watches a rank's NCCL work, and aborts it when the job fails. NCCL has no deadline and does not
// notice a dead peer, so without this a stream could wait for ever.
//
// Any CUDA call can block behind that stream, or behind another thread's `cudaFree` or first
// launch. So one thread queries events, and another, which never calls CUDA, decides on aborts.
// Nobody calls CUDA or launches NCCL's work while holding the mutex.
#pragma once

#include <algorithm>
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

struct nccl_event_deleter {
  void operator()(cudaEvent_t event) const noexcept { static_cast<void>(cudaEventDestroy(event)); }
};
using nccl_event = std::unique_ptr<CUevent_st, nccl_event_deleter>;

/// What the watchdog knows of one NCCL communicator. All of it is under the watchdog's mutex.
LOCKSTEP_LAZY
struct basic_nccl_comm_state {
  /// A call on a stream, and the event after it, which is null until it has been recorded.
  struct work {
    nccl_event done;
    signature call;
  };

  explicit basic_nccl_comm_state(int device) : teardown(device) {}

  [[nodiscard]] bool may_hold_stream() const noexcept { return !pending.empty() || was_captured; }

  /// NCCL may write it late, so it has an address of its own.
  std::unique_ptr<ncclComm_t> handle = std::make_unique<ncclComm_t>();
  nccl_teardown teardown;
  std::deque<work> pending;
  double last_progress = 0;  ///< When `pending` last shrank, or stopped being empty.
  std::vector<nccl_event> spare_events;
  bool is_launching = false;  ///< The rank waits on the host, for NCCL's own thread.
  bool is_in_nccl = false;    ///< A thread is inside a call on the handle.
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
        aborter_(start_thread([this] { repeat(&basic_nccl_watchdog::check_and_abort); })) {
    try {
      retirer_ = start_thread([this] {
        static_cast<void>(cudaSetDevice(device_));  // Or it would open a context on GPU 0.
        repeat(&basic_nccl_watchdog::retire_finished);
      });
    } catch (...) {
      stop();
      throw;
    }
  }
  basic_nccl_watchdog(const basic_nccl_watchdog&) = delete;
  basic_nccl_watchdog& operator=(const basic_nccl_watchdog&) = delete;
  ~basic_nccl_watchdog() { stop(); }

  [[nodiscard]] const std::shared_ptr<waiter_type>& waiter() const noexcept { return waiter_; }
  [[nodiscard]] job_state& job() const noexcept { return *job_; }
  [[nodiscard]] int device() const noexcept { return device_; }

  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  nccl_comm_state& add_comm() {
    const std::scoped_lock held(mutex_);
    return comms_.emplace_back(device_);
  }

  /// Waits until the communicator's work has ended or been aborted, and then frees it.
  void remove_comm(nccl_comm_state& comm) {
    const auto has_started_teardown = [&] {
      has_job_failed(0);
      const std::scoped_lock held(mutex_);
      if (!failed_at_ && comm.pending.empty()) {
        comm.teardown.start(*comm.handle, comm.is_launching);
      }
      return comm.teardown.has_started();
    };
    while (!has_started_teardown()) sleep_seconds(1e-3);
    comm.teardown.wait();
    std::list<nccl_comm_state> removed;  // Its events are destroyed after the locks are released.
    const std::scoped_lock held(retiring_, mutex_);
    removed.splice(removed.end(), comms_,
                   std::find_if(comms_.begin(), comms_.end(),
                                [&](const nccl_comm_state& each) { return &each == &comm; }));
  }

  /// Checks all the work now, for a thread that has waited `waited` seconds for a stream.
  bool has_job_failed(double waited) {
    retire_finished();
    const std::scoped_lock held(mutex_);
    check_all(waited > seconds_before_peer_check);
    return failed_at_.has_value();
  }

  /// Fails the job, for a thread whose stream is still busy at the deadline.
  void time_out_stream() {
    retire_finished();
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
  /// How long after a failure a thread may stay inside NCCL.
  static constexpr double seconds_before_forced_abort = 1;

  void repeat(void (basic_nccl_watchdog::*step)()) noexcept {
    for (bool stops = false; !stops;) {
      try {
        (this->*step)();
      } catch (...) {
        report("it ran out of memory");
      }
      std::unique_lock held(mutex_);
      stops = woken_.wait_for(held, std::chrono::milliseconds(20), [&] { return is_stopping_; });
    }
  }

  void stop() {
    {
      const std::scoped_lock held(mutex_);
      is_stopping_ = true;
    }
    woken_.notify_all();
    aborter_.join();
    if (retirer_.joinable()) retirer_.join();
  }

  /// An abort also lets a stream finish, so work counts as good only if it had finished before a
  /// poll that found no failure.
  void retire_finished() {
    const std::scoped_lock alone(retiring_);
    std::unique_lock held(mutex_);
    for (nccl_comm_state& comm : comms_) {
      std::size_t count = count_finished(comm, held);
      if (count > 0) failures_.poll();
      if (failures_.first_report() != nullptr) return;
      for (; count > 0; --count) {
        comm.spare_events.push_back(std::move(comm.pending.front().done));
        comm.pending.pop_front();
        comm.last_progress = now();
      }
    }
  }

  std::size_t count_finished(const nccl_comm_state& comm, std::unique_lock<std::mutex>& held) {
    std::size_t count = 0;
    for (; !failed_at_ && count < comm.pending.size() && comm.pending[count].done; ++count) {
      cudaEvent_t done = comm.pending[count].done.get();
      held.unlock();
      // In any other mode, the query would break another thread's graph capture.
      const cudaError_t status = with_relaxed_capture([&] { return cudaEventQuery(done); });
      held.lock();
      if (status == cudaSuccess) continue;
      if (status != cudaErrorNotReady) {
        report(text("its GPU failed in or before ", comm.pending[count].call.numbered(), ": ",
                    cudaGetErrorString(status)));
      }
      break;
    }
    return count;
  }

  /// Looks for failures, and tells the waiter of one that leaves work unfinished.
  void check_all(bool checks_peers) {
    if (failed_at_) return;
    failures_.poll();
    for (const nccl_comm_state& comm : comms_) {
      if (failures_.first_report() == nullptr) check(comm, checks_peers);
    }
    const failure_record* const notice = failures_.first_report();
    if (notice == nullptr) return;
    failed_at_ = now();
    for (const nccl_comm_state& comm : comms_) {
      if (comm.may_hold_stream() || comm.is_launching) waiter_->fail(*notice);
    }
  }

  /// Reports a dead peer, NCCL's asynchronous error, or work that is past its deadline.
  void check(const nccl_comm_state& comm, bool checks_peers) {
    const bool is_busy = comm.is_launching || !comm.pending.empty();
    const double waited = is_busy ? now() - comm.last_progress : 0;
    const bool can_ask =
        !comm.is_launching && !comm.teardown.has_started() && *comm.handle != nullptr;
    const ncclResult_t status = can_ask ? async_status_of(*comm.handle) : ncclSuccess;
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
  /// NCCL allows none while a thread is inside the communicator. But if that thread stays behind
  /// the communicator's own kernels, nothing else can free it.
  void check_and_abort() {
    const std::scoped_lock held(mutex_);
    check_all(false);
    if (!failed_at_) return;
    for (nccl_comm_state& comm : comms_) {
      if (comm.is_in_nccl && !comm.may_hold_stream()) continue;
      const double delay = comm.is_in_nccl ? seconds_before_forced_abort : seconds_before_abort;
      if (now() >= *failed_at_ + delay) comm.teardown.start(*comm.handle, true);
    }
  }

  std::shared_ptr<job_state> job_;
  int device_;
  failure_channel& failures_ = job_->failures();
  std::shared_ptr<waiter_type> waiter_;
  std::mutex retiring_;  // Only its holder removes work or communicators. It is taken first.
  std::mutex mutex_;     // For all that follows.
  std::condition_variable woken_;
  std::list<nccl_comm_state> comms_;
  std::optional<double> failed_at_;  // When this rank learned that the job has failed.
  bool is_stopping_ = false;
  std::thread aborter_;
  std::thread retirer_;
};
using nccl_watchdog = basic_nccl_watchdog<>;

}  // namespace lockstep::detail
