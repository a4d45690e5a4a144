// Starting an asynchronous call: it is queued for the communicator's worker
// thread, or run at once on a device or on a transport that allows no worker.
// cuda.cuh follows the work that this leaves on a stream.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <type_traits>
#include <utility>

#include "lockstep/comm/detail/call_queue.hpp"
#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/core/detail/event_count.hpp"
#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/reduce/detail/async/types.hpp"
#include "lockstep/reduce/pending.hpp"

namespace lockstep::detail {

/// Shared by a `pending` and the worker.
LOCKSTEP_LAZY
class basic_async_state final : public async_call {
 public:
  /// `group` is null for `local`.
  explicit basic_async_state(const checked_group* group) noexcept {
    if (group != nullptr) job_ = group->shared_job();
  }

  /// Makes the call, and keeps what it throws.
  void run(function_ref<void()> call) noexcept {
    try {
      call();
    } catch (...) {
      thrown_ = std::current_exception();
      if (const auto job = job_.lock()) job->mark_async_failure();
    }
    ended_.advance();
  }

  /// After the call has been pushed to `group`'s worker.
  void mark_queued(checked_group& group) {
    awaited_call_ = group.worker()->awaited_call;
    sequence_ = group.issue_async();
  }

  /// Within `run`, for a call on a device.
  void follow(std::unique_ptr<device_work> work) noexcept { work_ = std::move(work); }

  [[nodiscard]] bool is_done() const noexcept override {
    return ended_.load() != 0 && (!work_ || work_->is_done());
  }

  void wait() override {
    require_own_process();
    wait_for_host();
    try {
      if (thrown_) std::rethrow_exception(thrown_);
      wait_for_device();
    } catch (...) {
      if (const auto job = job_.lock()) job->mark_failure_awaited();
      throw;
    }
  }

  void wait_on(cuda_engine& engine, call_site site) override {
    require_own_process();
    wait_for_host();
    if (!work_ || !work_->order_before(engine, site)) return wait();
    was_awaited_.store(true);
  }

  void finish() noexcept override {
    if (process_.is_inherited()) return;  // A forked child has neither the worker nor the device.
    wait_for_host();
    if (!work_ || was_awaited_.load()) return;
    const auto job = job_.lock();
    const bool had_error = job && job->first_error() != nullptr;
    try {
      wait_for_device();
    } catch (...) {
      // An earlier error has been thrown to the program, or is marked already.
      if (job && !had_error) job->mark_async_failure();
    }
  }

 private:
  void require_own_process() const {
    if (!process_.is_inherited() || (ended_.load() != 0 && (!work_ || has_succeeded_.load())))
      return;
    call_info{"pending::wait", nowhere}.refuse("the call", "a copy in a forked child",
                                               "wait in the rank's own process");
  }

  void wait_for_host() noexcept {
    if (ended_.load() != 0) return;
    // Only a wait on the thread that issues the calls keeps the rank from making others.
    if (awaited_call_ && issuer_ == std::this_thread::get_id()) awaited_call_->store(sequence_);
    ended_.wait_past(0);
  }

  /// What it throws fails the job, as in any collective.
  void wait_for_device() {
    if (!work_ || has_succeeded_.load()) return;
    was_awaited_.store(true);
    try {
      work_->wait();
    } catch (...) {
      if (const auto job = job_.lock()) job->fail(std::current_exception());
      throw;
    }
    has_succeeded_.store(true);
  }

  std::weak_ptr<job_state> job_;
  std::shared_ptr<std::atomic<std::int64_t>> awaited_call_;
  std::int64_t sequence_ = 0;
  std::thread::id issuer_ = std::this_thread::get_id();
  fork_guard process_;
  std::exception_ptr thrown_;
  std::unique_ptr<device_work> work_;
  event_count ended_;  // 0 or 1. It publishes the call's work on the host, `thrown_` and `work_`.
  std::atomic<bool> was_awaited_ = false;    // The host or a stream has waited for `work_`.
  std::atomic<bool> has_succeeded_ = false;  // A later failure of the job leaves this call good.
};
using async_state = basic_async_state<>;

inline namespace LOCKSTEP_BUILD {

/// The worker's own engine, since the caller goes on using its executor. It lasts as long as the
/// worker's thread.
LOCKSTEP_LAZY
cpu_engine& worker_engine(simd_level level) {
  thread_local std::optional<cpu_engine> engine;
  if (!engine || engine->level() != level) engine.emplace(level, 1);
  return *engine;
}

/// Runs `body(coll, engine, label)` after the communicator's earlier calls. `body` must own
/// whatever it refers to.
template <class Engine>
pending start_collective(
    const call_info& call, Engine& engine, communicator& comm, std::string_view label,
    std::type_identity_t<std::function<void(const collective_call&, Engine&, std::string_view)>>
        body) {
  checked_group* const group = as_checked(group_of(call, comm));
  const auto state = std::make_shared<async_state>(group);
  if constexpr (on_cpu<Engine>) {
    // A call in mid-step is refused below. The worker might come to it only after `end_step`.
    if (call_queue* const queue = queue_of(group); queue != nullptr && !group->state().stays_open) {
      queue->push([=, run = std::move(body), level = engine.level(), scope = group->scope(),
                   file = std::string(call.site.file_name()), kept = std::string(label)] {
        state->run([&] {
          const collective_call coll({call.operation, {file.c_str(), call.site.line}}, group,
                                     &scope);
          try {
            group->require_free(coll.call());
            run(coll, worker_engine(level), kept);
          } catch (...) {
            coll.fail_and_rethrow();
          }
        });
      });
      state->mark_queued(*group);
      return access::make<pending>(state);
    }
  }
  state->run([&] {
    run_collective(call, comm, [&](const collective_call& coll) {
      body(coll, engine, label);
      if constexpr (!on_cpu<Engine>) state->follow(queued_work(call, engine));
    });
  });
  return access::make<pending>(state);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
