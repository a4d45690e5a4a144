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
    launch(coll, "start", true, [&](ncclComm_t) {
      // NCCL's lasting threads descend from this call, and inherit the mask. NCCL_COMM_BLOCKING can
      // make the call wait for the peers, and the process must then stay open to signals.
      std::optional<signals_blocked> blocked;
      if (std::getenv("NCCL_COMM_BLOCKING") == nullptr) blocked.emplace();
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      return ncclCommInitRankConfig(state_.handle.get(), size, id, rank, &config);
    });
  }

  /// Makes `calls` as one NCCL group, and returns once their work is on the stream.
  void enqueue(const collective_call& coll, const cuda_stream& stream,
               function_ref<void(ncclComm_t comm, nccl_group_status& check)> calls) {
    stream.add_waiter(watchdog_->waiter());
    const bool is_captured = stream.is_capturing(coll.call());
    launch(coll, "queue the call", false, [&](ncclComm_t comm) {
      nccl_group_status status{ncclGroupStart()};
      if (status.first != ncclSuccess) return status.first;
      calls(comm, status);
      const ncclResult_t last = ncclGroupEnd();
      return status.first != ncclSuccess ? status.first : last;
    });
    const auto held = watchdog_->lock();
    state_.was_captured = state_.was_captured || is_captured;
    if (!is_captured) record_event(coll, stream);
    state_.is_launching = false;
  }

 private:
  /// Calls `begin`, and polls while NCCL says `ncclInProgress`. Until NCCL's own thread is done,
  /// anything else on the stream would overtake its kernel.
  void launch(const collective_call& coll, const char* what, bool is_init,
              function_ref<ncclResult_t(ncclComm_t)> begin) {
    const device_guard guard(coll.call(), device());
    failure_channel& failures = watchdog_->job().failures();
    bool has_begun = false;
    const auto advance = [&] {
      const auto held = watchdog_->lock();
      if (failures.first_report() != nullptr) return false;
      if (!std::exchange(has_begun, true)) {
        state_.is_launching = true;
        if (state_.pending.empty()) state_.last_progress = now();
        require_nccl(coll.call(), what, begin(*state_.handle));
      }
      const ncclResult_t status = async_status_of(*state_.handle);
      if (is_nccl_failure(status)) failures.report_dead_ranks();
      if (failures.first_report() != nullptr) return false;
      require_nccl(coll.call(), what, status);
      if (status == ncclSuccess && is_init) state_.is_launching = false;
      return status == ncclSuccess;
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

  /// The watchdog learns from the event when the call has finished.
  void record_event(const collective_call& coll, const cuda_stream& stream) {
    if (state_.spare_events.empty()) {
      cudaEvent_t made = nullptr;
      stream.run(coll.call(), "make an event",
                 [&] { return cudaEventCreateWithFlags(&made, cudaEventDisableTiming); });
      state_.spare_events.push_back(made);
    }
    stream.run(coll.call(), "record an event",
               [&] { return cudaEventRecord(state_.spare_events.back(), stream.handle()); });
    state_.pending.push_back({state_.spare_events.back(), as_checked(coll.group())->state().mine});
    state_.spare_events.pop_back();
  }

  std::shared_ptr<nccl_watchdog> watchdog_;
  nccl_comm_state& state_;
};
using nccl_comm = basic_nccl_comm<>;

}  // namespace lockstep::detail
