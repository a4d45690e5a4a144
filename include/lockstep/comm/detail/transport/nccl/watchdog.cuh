// Watches a rank's NCCL work from a thread, and aborts it when the job fails. NCCL has no deadline
// and does not notice a dead peer, so without this a stream could wait for ever.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "lockstep/comm/detail/checks/job_state.hpp"
#include "lockstep/comm/detail/collective_call.hpp"
#include "lockstep/comm/detail/transport/nccl/status.cuh"
#include "lockstep/exec/detail/cuda/queue.cuh"

namespace lockstep::detail {

/// One NCCL communicator. All of it is under the watchdog's mutex.
struct nccl_comm_state {
  struct queued {
    cudaEvent_t done;
    signature call;
  };

  /// Null once it is aborted. NCCL may write it late, so it has an address of its own.
  std::unique_ptr<ncclComm_t> handle = std::make_unique<ncclComm_t>();
  std::deque<queued> pending;
  double moved_at = 0;  ///< When `pending` last began or shrank.
  std::vector<cudaEvent_t> spare_events;
  bool is_launching = false;  ///< The rank waits on the host, for NCCL's own thread.
  bool was_captured = false;  ///< A graph may replay its work unseen.
};

class nccl_watchdog;

/// What executors keep of a watchdog, which must not outlast the job's communicators.
class nccl_stream_waiter final : public stream_watcher {
 public:
  explicit nccl_stream_waiter(int ranks) noexcept : ranks_(ranks) {}

  void await(const call_info& call, const std::function<bool()>& is_idle) override;

  /// Under the watchdog's mutex. The flag publishes the notice.
  void spoil(const failure_notice& notice) noexcept {
    if (is_spoiled_.load()) return;
    notice_ = notice;
    is_spoiled_.store(true);
  }

  std::weak_ptr<nccl_watchdog> watchdog;

 private:
  int ranks_;
  failure_notice notice_ = {};
  std::atomic<bool> is_spoiled_ = false;
};

class nccl_watchdog {
 public:
  nccl_watchdog(std::shared_ptr<job_state> member, int device)
      : member_(std::move(member)),
        device_(device),
        sentry_(std::make_shared<nccl_stream_waiter>(member_->size())),
        thread_([this] { keep_watch(); }) {}
  nccl_watchdog(const nccl_watchdog&) = delete;
  nccl_watchdog& operator=(const nccl_watchdog&) = delete;

  ~nccl_watchdog() {
    {
      const std::scoped_lock lock(mutex_);
      is_stopping_ = true;
    }
    woken_.notify_all();
    thread_.join();
  }

  [[nodiscard]] const std::shared_ptr<nccl_stream_waiter>& sentry() const noexcept {
    return sentry_;
  }
  [[nodiscard]] job_state& job() const noexcept { return *member_; }

  /// NCCL allows one thread at a time in a communicator, even to abort it.
  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  nccl_comm_state& open() {
    const std::scoped_lock held(mutex_);
    return lines_.emplace_back();
  }

  /// Lets its work end, or be aborted, and then frees it.
  void close(nccl_comm_state& line) {
    std::unique_lock held(mutex_);
    for (inspect(false); !line.pending.empty() && !heard_at_; inspect(false)) {
      woken_.wait_for(held, std::chrono::milliseconds(1));
    }
    while (heard_at_ && !has_aborted_) woken_.wait_for(held, std::chrono::milliseconds(1));
    std::vector<std::future<void>> endings = std::exchange(abortions_, {});
    if (*line.handle != nullptr) {
      endings.push_back(end_nccl(*line.handle, device_, line.is_launching));
    }
    for (const nccl_comm_state::queued& each : line.pending) line.spare_events.push_back(each.done);
    for (cudaEvent_t event : line.spare_events) static_cast<void>(cudaEventDestroy(event));
    lines_.remove_if([&](const nccl_comm_state& each) { return &each == &line; });
    held.unlock();
    const auto deadline = std::chrono::steady_clock::now() + time_to_end_nccl;
    for (const std::future<void>& ending : endings) ending.wait_until(deadline);
  }

  /// Takes stock for a thread that waits for a stream, and says whether the job has failed.
  bool look(double waited) {
    const std::scoped_lock held(mutex_);
    inspect(waited > patience_before_roll_call);
    if (waited >= limits_.timeout) {
      time_out("its stream, which has held NCCL work");
      sentry_->spoil(*link_->first_report());
      inspect(false);
    }
    return heard_at_.has_value();
  }

 private:
  static constexpr double patience_before_roll_call = 0.05;
  /// An aborted kernel may pass garbage on, so the other ranks must hear of the failure first.
  static constexpr double time_to_spread = 0.1;

  void keep_watch() noexcept {
    static_cast<void>(cudaSetDevice(device_));  // Or this thread would open a context on GPU 0.
    // Or its queries would break another thread's graph capture.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode));
    for (std::unique_lock held(mutex_); !is_stopping_;
         woken_.wait_for(held, std::chrono::milliseconds(20))) {
      try {
        inspect(false);
        if (heard_at_ && !has_aborted_ && now() >= *heard_at_ + time_to_spread) abort_all();
      } catch (...) {
        link_->report(failure_notice::of_rank(rank_, "it ran out of memory or threads"));
      }
    }
  }

  /// Work counts as sound only if it had ended before a look that found no failure.
  void inspect(bool calls_roll) {
    if (heard_at_) return;
    std::vector<std::size_t> ended;
    for (const nccl_comm_state& line : lines_) ended.push_back(count_ended(line));
    link_->poll();
    const bool is_sound = link_->first_report() == nullptr;
    auto count = ended.begin();
    for (nccl_comm_state& line : lines_) {
      for (std::size_t left = *count++; is_sound && left > 0; --left) {
        line.spare_events.push_back(line.pending.front().done);
        line.pending.pop_front();
        line.moved_at = now();
      }
      if (is_sound) judge(line, calls_roll);
    }
    const failure_notice* const notice = link_->first_report();
    if (notice == nullptr) return;
    heard_at_ = now();
    if (std::ranges::any_of(lines_, [](const nccl_comm_state& line) {
          return !line.pending.empty() || line.is_launching || line.was_captured;
        })) {
      sentry_->spoil(*notice);
    }
  }

  std::size_t count_ended(const nccl_comm_state& line) const {
    std::size_t count = 0;
    for (const nccl_comm_state::queued& each : line.pending) {
      const cudaError_t status = despite_capture([&] { return cudaEventQuery(each.done); });
      if (status == cudaErrorNotReady) break;
      if (status != cudaSuccess) {
        link_->report(failure_notice::of_rank(
            rank_, text("its GPU failed in or before ", each.call.numbered(), ": ",
                        cudaGetErrorString(status))));
        break;
      }
      ++count;
    }
    return count;
  }

  void judge(const nccl_comm_state& line, bool calls_roll) {
    const bool is_busy = line.is_launching || !line.pending.empty();
    const double waited = is_busy ? now() - line.moved_at : 0;
    const ncclResult_t state =
        line.is_launching || *line.handle == nullptr ? ncclSuccess : state_of(*line.handle);
    const bool has_fault = state != ncclSuccess && state != ncclInProgress;
    // A death explains more than the network error that it causes.
    if (calls_roll || has_fault || waited > patience_before_roll_call) link_->report_losses();
    const auto call = [&] { return line.pending.front().call.numbered(); };
    if (has_fault) {
      link_->report(failure_notice::of_rank(
          rank_, text("NCCL failed", line.pending.empty() ? "" : " in " + call(), ": ",
                      describe_nccl(state))));
    }
    if (!line.pending.empty() && waited >= limits_.timeout) time_out(call());
  }

  void time_out(std::string_view what) const {
    link_->report(failure_notice::of_timeout(
        {}, limits_.timeout,
        text("work on the GPU did not end within ", limits_.timeout, " s\n  rank ", rank_,
             " waited for ", what,
             "\n  Every rank had entered it, so look for a stopped process, a stuck GPU or a "
             "broken network. If it is only slow, raise .timeout or LOCKSTEP_TIMEOUT.")));
  }

  /// All at once, since each abort waits for the other communicators' kernels.
  void abort_all() {
    has_aborted_ = true;
    for (nccl_comm_state& line : lines_) {
      if (*line.handle == nullptr) continue;
      abortions_.push_back(end_nccl(std::exchange(*line.handle, nullptr), device_, true));
    }
  }

  std::shared_ptr<job_state> member_;
  int device_;
  failure_channel* link_ = &member_->failures();
  int rank_ = member_->rank();
  const timeouts& limits_ = member_->limits();
  std::shared_ptr<nccl_stream_waiter> sentry_;
  std::mutex mutex_;  // For all that follows.
  std::condition_variable woken_;
  std::list<nccl_comm_state> lines_;
  std::vector<std::future<void>> abortions_;
  std::optional<double> heard_at_;
  bool has_aborted_ = false;
  bool is_stopping_ = false;
  std::thread thread_;
};

inline void nccl_stream_waiter::await(const call_info& call, const std::function<bool()>& is_idle) {
  const double began = now();
  const std::shared_ptr<nccl_watchdog> dog = watchdog.lock();
  if (dog) {
    wait_monitor monitor(call, dog->job().limits());
    double failed_at = infinity;
    for (double next_look = 0;;) {
      const bool has_ended = is_idle();
      const double waited = now() - began;
      if (has_ended || waited >= next_look) {
        next_look = waited + 0.01;
        if (dog->look(has_ended ? 0 : waited)) failed_at = std::min(failed_at, waited);
      }
      if (has_ended) break;
      // The abort has not freed the stream, or something else holds it up.
      if (waited > failed_at + std::chrono::duration<double>(time_to_end_nccl).count() &&
          is_spoiled_.load()) {
        break;
      }
      if (waited >= 0.01) monitor.tick(waited, [] { return "\n  the stream holds NCCL work"; });
      waited < 1e-3 ? std::this_thread::yield() : nap_for(std::min(waited / 16, 1e-3));
    }
  }
  if (!is_spoiled_.load()) return;
  try {
    throw_notice(call, notice_, ranks_);
  } catch (const error&) {
    if (!dog) throw;
    dog->job().fail(std::current_exception());
    std::rethrow_exception(dog->job().first_error());
  }
}

}  // namespace lockstep::detail
