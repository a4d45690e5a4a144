// How a `cuda_executor` waits for a stream that holds NCCL work: by polling, with a deadline.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <thread>

#include "lockstep/comm/detail/checks/failure_record.hpp"
#include "lockstep/comm/detail/checks/wait_monitor.hpp"
#include "lockstep/comm/detail/transport/nccl/status.cuh"
#include "lockstep/exec/detail/cuda/stream.cuh"

namespace lockstep::detail {

/// Executors keep this and not the watchdog, which must not outlive the job's communicators.
template <class Watchdog>
class nccl_stream_waiter final : public stream_waiter {
 public:
  explicit nccl_stream_waiter(int ranks) noexcept : ranks_(ranks) {}

  void await(const call_info& call, function_ref<bool()> is_idle) override {
    const std::shared_ptr<Watchdog> alive = watchdog.lock();
    if (alive) poll_stream(call, *alive, is_idle);
    if (!has_failed_.load()) return;
    try {
      throw_failure(call, notice_, ranks_);
    } catch (const error&) {
      if (!alive) throw;
      alive->job().fail(std::current_exception());
      std::rethrow_exception(alive->job().first_error());
    }
  }

  /// Records that the streams' results are not to be trusted, so that every wait throws `notice`.
  /// The caller holds the watchdog's mutex. The flag publishes the notice.
  void fail(const failure_record& notice) noexcept {
    if (has_failed_.load()) return;
    notice_ = notice;
    has_failed_.store(true);
  }

  std::weak_ptr<Watchdog> watchdog;

 private:
  static constexpr double seconds_between_checks = 0.01;

  void poll_stream(const call_info& call, Watchdog& checker, function_ref<bool()> is_idle) const {
    wait_monitor monitor(call, checker.job().limits());
    double failed_at = infinity;
    double next_check = 0;
    const auto is_over = [&] {
      const bool has_ended = is_idle();
      const double waited = monitor.waited();
      if (has_ended || waited >= next_check) {
        next_check = waited + seconds_between_checks;
        if (checker.has_job_failed(has_ended ? 0 : waited)) failed_at = std::min(failed_at, waited);
      }
      // It gives up if the abort has not freed the stream, or something else holds that up.
      return has_ended || (waited > failed_at + nccl_teardown_seconds && has_failed_.load());
    };
    const auto try_finish = [&](double seconds) {
      for (const double until = now() + seconds;;) {
        const double waited = monitor.waited();
        waited < 1e-3 ? std::this_thread::yield() : sleep_seconds(std::min(waited / 16, 1e-3));
        if (is_over()) return true;
        if (now() >= until) return false;
      }
    };
    if (is_over()) return;
    monitor.run(
        try_finish, [&] { checker.time_out_stream(); },
        [] { return "\n  the stream holds NCCL work"; });
  }

  int ranks_;
  failure_record notice_ = {};
  std::atomic<bool> has_failed_ = false;
};

}  // namespace lockstep::detail
