#pragma once

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

#include "lockstep/core/config.hpp"
#include "lockstep/core/detail/event_count.hpp"

namespace lockstep::detail {

/// Tells the core that this thread is spinning.
inline void relax() noexcept {
#if defined(__x86_64__)
  __asm__ volatile("pause");
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

/// Workers that share numbered chunks with the calling thread. The caller waits only for chunks
/// that were claimed, so a worker that wakes late delays nobody.
class thread_pool {
 public:
  using chunk_function = void (*)(const void* params, std::int64_t chunk, int worker) noexcept;

  /// Workers are numbered from 1; the caller is 0. If the system refuses a thread, fewer do the
  /// work.
  explicit thread_pool(int workers) {
    // Workers inherit a full mask, so that the program's signals reach its own threads.
    sigset_t every_signal;
    sigset_t previous;
    sigfillset(&every_signal);
    pthread_sigmask(SIG_SETMASK, &every_signal, &previous);
    for (int worker = 1; worker <= workers && start(worker);) ++worker;
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  thread_pool(const thread_pool&) = delete;
  thread_pool& operator=(const thread_pool&) = delete;

  ~thread_pool() {
    stopping_.store(true);
    announcements_.advance();
    for (std::thread& thread : threads_) thread.join();
  }

  /// In a forked child the workers do not exist, so the pool must be neither used nor destroyed.
  [[nodiscard]] bool is_inherited() const noexcept { return owner_ != ::getpid(); }

  void run(std::int64_t chunks, chunk_function function, const void* params) noexcept {
    function_ = function;
    params_ = params;
    chunks_ = chunks;
    unfinished_.store(chunks, std::memory_order_relaxed);
    unclaimed_.store(chunks, std::memory_order_release);  // Publishes the four above.
    announcements_.advance();
    work(0);
    for (int spins = 0; unfinished_.load(std::memory_order_acquire) != 0; ++spins) {
      spins < 2000 ? relax() : std::this_thread::yield();
    }
  }

 private:
  bool start(int worker) noexcept {
    try {
      threads_.emplace_back([this, worker] { serve(worker); });
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  /// The job is read only after a claim, when the caller cannot have moved on to the next.
  void work(int worker) noexcept {
    std::int64_t left = unclaimed_.load(std::memory_order_relaxed);
    while (left > 0) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1, std::memory_order_acquire)) continue;
      function_(params_, chunks_ - left, worker);
      unfinished_.fetch_sub(1, std::memory_order_release);
      left = unclaimed_.load(std::memory_order_relaxed);
    }
  }

  void serve(int worker) noexcept {
    for (;;) {
      const std::uint32_t seen = announcements_.load();
      if (stopping_.load()) return;
      work(worker);
      // Calls come in bursts, and waking from sleep takes about as long as this spin.
      const auto give_up = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
      while (announcements_.load() == seen && std::chrono::steady_clock::now() < give_up) relax();
      announcements_.wait_past(seen);
    }
  }

  alignas(64) std::atomic<std::int64_t> unclaimed_ = 0;
  std::atomic<std::int64_t> unfinished_ = 0;
  chunk_function function_ = nullptr;
  const void* params_ = nullptr;
  std::int64_t chunks_ = 0;
  alignas(64) event_count announcements_;
  std::atomic<bool> stopping_ = false;
  pid_t owner_ = ::getpid();
  std::vector<std::thread> threads_;
};

}  // namespace lockstep::detail
