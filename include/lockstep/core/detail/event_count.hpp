// A counter that threads can sleep on, over a futex.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>

namespace lockstep::detail {

/// A count that threads sleep on. `std::atomic::wait` keeps its sleepers in a static table, of
/// which two shared libraries can each have their own, and then one never wakes the other's.
class event_count {
 public:
  [[nodiscard]] std::uint32_t load() const noexcept { return count_.load(); }

  /// Sequentially consistent: either a sleeper sees the new count, or this sees the sleeper.
  void advance() noexcept {
    count_.fetch_add(1);
    if (sleepers_.load() > 0) ::syscall(SYS_futex, &count_, FUTEX_WAKE_PRIVATE, INT_MAX);
  }

  void wait_past(std::uint32_t seen) noexcept {
    if (load() != seen) return;
    sleepers_.fetch_add(1);
    while (load() == seen) ::syscall(SYS_futex, &count_, FUTEX_WAIT_PRIVATE, seen, nullptr);
    sleepers_.fetch_sub(1);
  }

 private:
  std::atomic<std::uint32_t> count_ = 0;
  std::atomic<int> sleepers_ = 0;
};

}  // namespace lockstep::detail
