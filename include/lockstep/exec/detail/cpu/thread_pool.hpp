// The worker threads of a `cpu_executor`.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

#include "lockstep/core/config.hpp"
#include "lockstep/core/detail/event_count.hpp"
#include "lockstep/core/detail/fork_guard.hpp"
#include "lockstep/core/detail/start_thread.hpp"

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
  [[gnu::cold]] explicit thread_pool(int workers) {
    try {
      // Growing later could throw while a running thread is in no vector.
      threads_.reserve(static_cast<std::size_t>(workers));
      for (int worker = 1; worker <= workers; ++worker) {
        threads_.push_back(start_thread([this, worker] { serve(worker); }));
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): see above.
    }
  }

  thread_pool(const thread_pool&) = delete;
  thread_pool& operator=(const thread_pool&) = delete;

  ~thread_pool() {
    stopping_.store(true);
    runs_started_.advance();
    for (std::thread& thread : threads_) thread.join();
  }

  /// In a forked child the workers do not exist, so the pool must be neither used nor destroyed.
  [[nodiscard]] bool is_inherited() const noexcept { return process_.is_inherited(); }

  void run(std::int64_t chunks, chunk_function function, const void* params) noexcept {
    function_ = function;
    params_ = params;
    chunks_ = chunks;
    unfinished_.store(chunks, std::memory_order_relaxed);
    unclaimed_.store(chunks, std::memory_order_release);  // Publishes the four above.
    runs_started_.advance();
    work(0);
    for (int spins = 0; unfinished_.load(std::memory_order_acquire) != 0; ++spins) {
      spins < 2000 ? relax() : std::this_thread::yield();
    }
  }

 private:
  /// The function and its parameters are read only after claiming a chunk, when the caller cannot
  /// have replaced them with the next ones.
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
      const std::uint32_t seen = runs_started_.load();
      if (stopping_.load()) return;
      work(worker);
      // Calls come in bursts, and waking from sleep takes about as long as this spin.
      const auto spin_end = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
      while (runs_started_.load() == seen && std::chrono::steady_clock::now() < spin_end) relax();
      runs_started_.wait_past(seen);
    }
  }

  alignas(64) std::atomic<std::int64_t> unclaimed_ = 0;
  std::atomic<std::int64_t> unfinished_ = 0;
  chunk_function function_ = nullptr;
  const void* params_ = nullptr;
  std::int64_t chunks_ = 0;
  alignas(64) event_count runs_started_;
  std::atomic<bool> stopping_ = false;
  fork_guard process_;
  std::vector<std::thread> threads_;
};

}  // namespace lockstep::detail
