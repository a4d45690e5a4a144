// An `ncclComm_t` of ours. It is non-blocking, so that every wait for it can have a deadline.
#pragma once

#include <cstdlib>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/comm/detail/collective_call.hpp"
#include "lockstep/comm/detail/transport/nccl/watchdog.cuh"

namespace lockstep::detail {

/// Keeps the first failure among the calls between `ncclGroupStart` and `ncclGroupEnd`.
struct nccl_group_status {
  ncclResult_t first = ncclSuccess;

  void operator()(ncclResult_t status) noexcept {
    if (first == ncclSuccess && status != ncclInProgress) first = status;
  }
};

LOCKSTEP_LAZY
class basic_nccl_comm {
 public:
  explicit basic_nccl_comm(std::shared_ptr<nccl_watchdog> watchdog)
      : watchdog_(std::move(watchdog)), state_(watchdog_->add_comm()) {}
  basic_nccl_comm(const basic_nccl_comm&) = delete;
  basic_nccl_comm& operator=(const basic_nccl_comm&) = delete;
  ~basic_nccl_comm() { watchdog_->remove_comm(state_); }

  [[nodiscard]] int device() const noexcept { return watchdog_->device(); }

  void init(const collective_call& coll, const ncclUniqueId& id, int rank, int size) {
    launch(coll, "start", [&](ncclComm_t) {
      // NCCL's lasting threads descend from this call, and inherit the mask. NCCL_COMM_BLOCKING can
      // make the call wait for the peers, and the process must then stay open to signals.
      std::optional<signals_blocked> blocked;
      if (std::getenv("NCCL_COMM_BLOCKING") == nullptr) blocked.emplace();
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      return ncclCommInitRankConfig(state_.handle.get(), size, id, rank, &config);
    });
    const auto held = watchdog_->lock();
    state_.is_launching = false;
  }

  /// Makes `calls` as one NCCL group, and returns once their work is on the stream.
  void enqueue(const collective_call& coll, const cuda_stream& stream,
               function_ref<void(ncclComm_t comm, nccl_group_status& check)> calls) {
    stream.add_waiter(watchdog_->waiter());
    const bool is_captured = stream.is_capturing(coll.call());
    launch(coll, "queue the call", [&](ncclComm_t comm) {
      nccl_group_status status{ncclGroupStart()};
      if (status.first != ncclSuccess) return status.first;
      calls(comm, status);
      const ncclResult_t last = ncclGroupEnd();
      return status.first != ncclSuccess ? status.first : last;
    });
    if (!is_captured) record_event(coll, stream);
    const auto held = watchdog_->lock();
    state_.was_captured = state_.was_captured || is_captured;
    state_.is_launching = false;
  }

 private:
  /// Makes calls into NCCL, unless the job has failed. They can block behind a stuck stream, so
  /// they hold no lock.
  std::optional<ncclResult_t> enter(function_ref<ncclResult_t(ncclComm_t)> calls) {
    auto held = watchdog_->lock();
    if (watchdog_->job().failures().first_report() != nullptr) return std::nullopt;
    if (!std::exchange(state_.is_launching, true) && state_.pending.empty()) {
      state_.last_progress = now();
    }
    state_.is_in_nccl = true;
    ncclComm_t comm = *state_.handle;
    held.unlock();
    const ncclResult_t status = calls(comm);
    held.lock();
    state_.is_in_nccl = false;
    return status;
  }

  /// On 2.19 to 2.25, polling leaves the communicator in this thread's group. The thread's next
  /// call on another communicator would launch it again, and crash. Any query ends that group.
  static ncclResult_t poll_launch(ncclComm_t comm) noexcept {
    const ncclResult_t status = async_status_of(comm);
    int ranks = 0;
    return status == ncclSuccess ? ncclCommCount(comm, &ranks) : status;
  }

  /// Calls `begin`, and polls while NCCL says `ncclInProgress`. Until NCCL's own thread is done,
  /// anything else on the stream would overtake its kernel.
  void launch(const collective_call& coll, const char* what,
              function_ref<ncclResult_t(ncclComm_t)> begin) {
    const device_guard guard(coll.call(), device());
    failure_channel& failures = watchdog_->job().failures();
    bool has_begun = false;
    const auto advance = [&] {
      const bool is_first = !std::exchange(has_begun, true);
      std::optional<ncclResult_t> status = is_first ? enter(begin) : ncclInProgress;
      if (status && !is_nccl_failure(*status)) {
        status = enter([](ncclComm_t comm) { return poll_launch(comm); });
      }
      if (status && is_nccl_failure(*status)) failures.report_dead_ranks();
      if (!status || failures.first_report() != nullptr) return false;
      require_nccl(coll.call(), what, *status);
      return *status == ncclSuccess;
    };
    const double began = now();
    coll.wait([&](double seconds) {
      for (const double until = now() + seconds; !advance();) {
        if (now() >= until) return false;
        now() < began + 1e-3 ? std::this_thread::yield() : sleep_seconds(2e-4);
      }
      return true;
    });
  }

  /// The watchdog learns from the event when the call has finished. The call's deadline runs
  /// first, since recording can block behind it.
  void record_event(const collective_call& coll, const cuda_stream& stream) {
    auto held = watchdog_->lock();
    state_.pending.push_back({nullptr, as_checked(coll.group())->state().mine});
    nccl_event event;
    if (!state_.spare_events.empty()) {
      event = std::move(state_.spare_events.back());
      state_.spare_events.pop_back();
    }
    held.unlock();
    if (!event) {
      cudaEvent_t made = nullptr;
      stream.run(coll.call(), "make an event",
                 [&] { return cudaEventCreateWithFlags(&made, cudaEventDisableTiming); });
      event.reset(made);
    }
    stream.run(coll.call(), "record an event",
               [&] { return cudaEventRecord(event.get(), stream.handle()); });
    held.lock();
    state_.pending.back().done = std::move(event);
  }

  std::shared_ptr<nccl_watchdog> watchdog_;
  nccl_comm_state& state_;
};
using nccl_comm = basic_nccl_comm<>;

}  // namespace lockstep::detail
