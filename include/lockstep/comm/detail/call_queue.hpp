// The worker thread on which a communicator's asynchronous calls run, in the order of their issue.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/core/detail/start_thread.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_call_queue final : public call_worker {
 public:
  /// Throws `std::system_error` if the system refuses a thread.
  basic_call_queue() {
    awaited_call = std::make_shared<std::atomic<std::int64_t>>(0);
    queued_.reserve(8);
    running_.reserve(8);
    thread_ = start_thread([this] { run_tasks(); });
  }

  /// Runs the remaining tasks first.
  ~basic_call_queue() override {
    push({});
    thread_.join();
  }

  /// `task` must not throw. An empty one ends the thread.
  void push(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    queued_.push_back(std::move(task));
    changed_.notify_all();
  }

  void drain() override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return queued_.empty() && running_.empty(); });
  }

 private:
  void run_tasks() noexcept {
    for (std::unique_lock lock(mutex_);; running_.clear(), changed_.notify_all()) {
      changed_.wait(lock, [&] { return !queued_.empty(); });
      running_.swap(queued_);
      lock.unlock();
      for (std::function<void()>& task : running_) {
        if (!task) return;
        std::exchange(task, nullptr)();
      }
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  // They take turns, so that the steady state allocates nothing, as a deque would.
  std::vector<std::function<void()>> queued_;
  std::vector<std::function<void()>> running_;
  std::thread thread_;
};
using call_queue = basic_call_queue<>;

/// The group's worker, which starts at the first use. Null if it cannot have one.
LOCKSTEP_LAZY
call_queue* queue_of(checked_group* group) {
  if (group == nullptr || !group->backend().allows_worker || group->is_inherited()) return nullptr;
  try {
    if (!group->worker()) group->worker() = std::make_unique<call_queue>();
  } catch (const std::system_error&) {
    return nullptr;  // The system refuses a thread.
  }
  return static_cast<call_queue*>(group->worker().get());
}

}  // namespace lockstep::detail
