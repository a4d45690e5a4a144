// One of our NCCL communicators. It never blocks, so every wait for it can have a deadline.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/comm/detail/transport/nccl/watchdog.cuh"
#include "lockstep/exec/detail/cuda/engine.cuh"

namespace lockstep::detail {

class nccl_group {
 public:
  nccl_group(std::shared_ptr<nccl_watchdog> watchdog, int device)
      : watchdog_(std::move(watchdog)), device_(device), line_(watchdog_->open()) {}
  nccl_group(const nccl_group&) = delete;
  nccl_group& operator=(const nccl_group&) = delete;
  ~nccl_group() { watchdog_->close(line_); }

  [[nodiscard]] int device() const noexcept { return device_; }

  void start(const collective_call& coll, const ncclUniqueId& id, int rank, int size) {
    launch(coll, "start", true, [&](ncclComm_t) {
      ncclConfig_t settings = never_blocking();
      return ncclCommInitRankConfig(line_.handle.get(), size, id, rank, &settings);
    });
  }

  /// Makes `calls(comm, check)` as one group, and returns once their work is on the stream.
  template <class Calls>
  void queue(const collective_call& coll, cuda_engine& engine, const Calls& calls) {
    const call_info& call = coll.call();
    engine.queue.watch_with(watchdog_->sentry());
    const bool is_captured = engine.queue.is_capturing(call);
    launch(coll, "queue the call", false, [&](ncclComm_t comm) {
      ncclResult_t first = ncclGroupStart();
      if (first != ncclSuccess) return first;
      calls(comm, [&](ncclResult_t status) noexcept {
        if (first == ncclSuccess && status != ncclInProgress) first = status;
      });
      const ncclResult_t last = ncclGroupEnd();
      return first != ncclSuccess ? first : last;
    });
    const auto held = watchdog_->lock();
    line_.was_captured = line_.was_captured || is_captured;
    if (!is_captured) mark(coll, engine.queue);
    line_.is_launching = false;
  }

 private:
  static ncclConfig_t never_blocking() noexcept {
    ncclConfig_t settings = NCCL_CONFIG_INITIALIZER;
    settings.blocking = 0;
    return settings;
  }

  /// Until NCCL's own thread is done, anything else on the stream would overtake its kernel.
  void launch(const collective_call& coll, const char* attempt, bool starts,
              const std::function<ncclResult_t(ncclComm_t)>& begin) {
    const device_scope scope(coll.call(), device_);
    bool has_begun = false;
    const auto advance = [&] {
      const auto held = watchdog_->lock();
      if (as_checked(coll.group())->job().failures().first_report() != nullptr) return false;
      if (!std::exchange(has_begun, true)) {
        line_.is_launching = true;
        if (line_.pending.empty()) line_.moved_at = now();
        require_nccl(coll.call(), attempt, begin(*line_.handle));
      }
      const ncclResult_t state = state_of(*line_.handle);
      if (state != ncclInProgress && state != ncclSuccess)
        as_checked(coll.group())->job().failures().report_losses();
      if (as_checked(coll.group())->job().failures().first_report() != nullptr) return false;
      require_nccl(coll.call(), attempt, state);
      if (state == ncclSuccess && starts) line_.is_launching = false;
      return state == ncclSuccess;
    };
    const double began = now();
    coll.wait([&](double seconds) {
      for (const double until = now() + seconds; !advance();) {
        if (now() >= until) return false;
        now() < began + 1e-3 ? std::this_thread::yield() : nap_for(2e-4);
      }
      return true;
    });
  }

  void mark(const collective_call& coll, const cuda_queue& stream) {
    if (line_.spare_events.empty()) {
      cudaEvent_t made = nullptr;
      stream.run(coll.call(), "make an event",
                 [&] { return cudaEventCreateWithFlags(&made, cudaEventDisableTiming); });
      line_.spare_events.push_back(made);
    }
    stream.run(coll.call(), "record an event",
               [&] { return cudaEventRecord(line_.spare_events.back(), stream.stream()); });
    line_.pending.push_back({line_.spare_events.back(), as_checked(coll.group())->state().mine});
    line_.spare_events.pop_back();
  }

  std::shared_ptr<nccl_watchdog> watchdog_;
  int device_;
  nccl_comm_state& line_;
};

}  // namespace lockstep::detail
