// The thread on which a communicator's asynchronous calls run, in the order of their issue.
#pragma once

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace lockstep::detail {

/// A queued call's number. Through it the worker learns when its wait holds up the program too,
/// which is when that wait can be part of a deadlock.
struct queue_ticket {
  std::shared_ptr<std::atomic<std::int64_t>> awaited_call = {};
  std::int64_t sequence = 0;
  std::thread::id issuer = std::this_thread::get_id();

  void begin_waiting() const noexcept {
    if (awaited_call && issuer == std::this_thread::get_id()) awaited_call->store(sequence);
  }
};

class call_queue {
 public:
  /// Throws `std::system_error` if the system refuses a thread.
  call_queue() : worker_([this] { serve(); }) {}

  call_queue(const call_queue&) = delete;
  call_queue& operator=(const call_queue&) = delete;

  /// Runs what is left first.
  ~call_queue() {
    push({});
    worker_.join();
  }

  /// `task` must not throw.
  void push(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    changed_.notify_all();
  }

  void drain() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return tasks_.empty(); });
  }

 private:
  void serve() noexcept {
    sigset_t every_signal;  // The program's signals should reach its own threads.
    sigfillset(&every_signal);
    pthread_sigmask(SIG_SETMASK, &every_signal, nullptr);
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
  std::thread worker_;
};

}  // namespace lockstep::detail
