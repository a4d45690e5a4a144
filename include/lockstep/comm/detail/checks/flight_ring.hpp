// The flight record: a ring buffer of a rank's last calls. In shared memory, other ranks can read
// it at any time, even after that rank has died.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "lockstep/comm/detail/checks/signature.hpp"
#include "lockstep/core/detail/clock.hpp"
#include "lockstep/core/detail/function_ref.hpp"

namespace lockstep::detail {

/// A value behind a seqlock: its one writer never waits for readers. All zeros means none yet.
template <class T>
class seqlocked {
 public:
  void store(const T& value) noexcept {
    // Relaxed: only the writer changes the version, and each word's release store publishes the odd
    // version, which marks a write in progress.
    const std::uint64_t version = version_.load(std::memory_order_relaxed);
    version_.store(version + 1, std::memory_order_relaxed);
    const auto store_word = [&](std::size_t i) LOCKSTEP_INLINE_LAMBDA {
      std::uint64_t word = 0;
      std::memcpy(&word, reinterpret_cast<const std::byte*>(&value) + 8 * i, 8);
      words_[i].store(word, std::memory_order_release);
    };
    for (std::size_t i = 0; i != word_count % 4; ++i) store_word(i);
    for (std::size_t i = word_count % 4; i < word_count; i += 4) {
      store_word(i), store_word(i + 1), store_word(i + 2), store_word(i + 3);
    }
    version_.store(version + 2, std::memory_order_release);  // Publishes the words.
  }

  /// Empty if there is none, or if it is being written.
  [[nodiscard]] std::optional<T> load() const noexcept {
    const std::uint64_t version = version_.load(std::memory_order_acquire);
    if (version == 0 || version % 2 != 0) return std::nullopt;
    T value;
    for (std::size_t i = 0; i < word_count; ++i) {
      // Acquire: whoever reads a word of a later value then sees that the version has moved.
      const std::uint64_t word = words_[i].load(std::memory_order_acquire);
      std::memcpy(reinterpret_cast<std::byte*>(&value) + 8 * i, &word, 8);
    }
    if (version_.load(std::memory_order_relaxed) != version) return std::nullopt;
    return value;
  }

 private:
  static_assert(sizeof(T) % 8 == 0);
  static constexpr std::size_t word_count = sizeof(T) / 8;

  std::atomic<std::uint64_t> version_;
  std::atomic<std::uint64_t> words_[word_count];
};

/// The processor's own counter. It costs a fraction of `steady_seconds()`, which also stalls the
/// pipeline.
LOCKSTEP_LAZY
std::int64_t ticks() noexcept {
  std::uint64_t count = 0;
#if defined(__x86_64__)
  std::uint64_t upper = 0;
  __asm__ volatile("rdtsc" : "=a"(count), "=d"(upper));
  count |= upper << 32;
#elif defined(__aarch64__)
  __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
#else
  count = static_cast<std::uint64_t>(steady_seconds() * 1e9);
#endif
  return static_cast<std::int64_t>(count);
}

/// `ticks` and `now` at the same instant. Two samples give the rate of the ticks.
struct clock_sample {
  std::int64_t tick;
  double time;

  LOCKSTEP_LAZY
  static clock_sample take() noexcept { return {ticks(), steady_seconds()}; }
};

struct recorded_call {
  signature call;
  std::int64_t entered;  ///< In `ticks`.
  std::int64_t left;     ///< 0 while the rank is inside.
  int awaited;           ///< The job's rank for which it last had to wait, or -1.
};

/// All zeros is its starting state.
LOCKSTEP_LAZY
class basic_flight_ring {
 public:
  static constexpr std::int64_t capacity = 256;

  // The count and the times are relaxed: they publish nothing, since each signature has a seqlock.

  /// Returns the entry's number, for `close`.
  std::int64_t open(const signature& call, std::int64_t time) noexcept {
    const std::int64_t number = count_.fetch_add(1, std::memory_order_relaxed);
    entry& next = entries_[number % capacity];
    next.entered.store(time, std::memory_order_relaxed);
    next.left.store(0, std::memory_order_relaxed);
    next.awaited.store(-1, std::memory_order_relaxed);
    next.call.store(call);
    return number;
  }

  void close(std::int64_t number, std::int64_t time, int awaited) noexcept {
    if (count_.load(std::memory_order_relaxed) - number > capacity) return;
    entries_[number % capacity].awaited.store(awaited, std::memory_order_relaxed);
    entries_[number % capacity].left.store(time, std::memory_order_relaxed);
  }

  /// The last `most` calls that `wanted` accepts, oldest first.
  [[nodiscard]] LOCKSTEP_COLD std::vector<recorded_call> last(
      std::size_t most, function_ref<bool(const signature&)> wanted) const {
    std::vector<recorded_call> calls;
    const std::int64_t end = count_.load(std::memory_order_relaxed);
    for (std::int64_t number = end - 1;
         number >= std::max<std::int64_t>(0, end - capacity) && calls.size() < most; --number) {
      const entry& past = entries_[number % capacity];
      const std::optional<signature> call = past.call.load();
      if (!call || !wanted(*call)) continue;
      calls.push_back({*call, past.entered.load(std::memory_order_relaxed),
                       past.left.load(std::memory_order_relaxed),
                       past.awaited.load(std::memory_order_relaxed)});
    }
    std::reverse(calls.begin(), calls.end());
    return calls;
  }

  [[nodiscard]] std::vector<recorded_call> last(std::size_t most) const {
    return last(most, [](const signature&) { return true; });
  }

 private:
  struct entry {
    seqlocked<signature> call;
    std::atomic<std::int64_t> entered;
    std::atomic<std::int64_t> left;
    std::atomic<int> awaited;
  };

  std::atomic<std::int64_t> count_;
  entry entries_[capacity];
};
using flight_ring = basic_flight_ring<>;

}  // namespace lockstep::detail
