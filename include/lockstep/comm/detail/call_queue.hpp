// The worker thread on which a communicator's asynchronous calls run, in the order of their issue.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/core/detail/start_thread.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_call_queue final : public call_worker {
 public:
  /// Throws `std::system_error` if the system refuses a thread.
  basic_call_queue() {
    awaited_call = std::make_shared<std::atomic<std::int64_t>>(0);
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
    tasks_.push_back(std::move(task));
    changed_.notify_all();
  }

  void drain() override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return tasks_.empty(); });
  }

 private:
  void run_tasks() noexcept {
    for (std::unique_lock lock(mutex_);; tasks_.pop_front(), changed_.notify_all()) {
      changed_.wait(lock, [&] { return !tasks_.empty(); });
      const std::function<void()> task = std::move(tasks_.front());
      if (!task) return;
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;  // The one that is running stays in front.
  std::thread thread_;
};
using call_queue = basic_call_queue<>;

}  // namespace lockstep::detail
