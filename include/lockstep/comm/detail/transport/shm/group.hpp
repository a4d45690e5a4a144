// The layout of one group's part of the shared memory: each rank's flags and payload buffers.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "lockstep/comm/detail/call_terms.hpp"
#include "lockstep/core/detail/checked_size.hpp"

namespace lockstep::detail {

struct round_flag {
  std::atomic<std::int64_t> round;  ///< Stored last; it publishes the digest and the payload.
  std::int64_t digest;
};

/// What one rank sends in one round. A small payload shares the flag's cache line, so that flag,
/// signature and data cross between cores in one transfer.
struct alignas(128) round_buffer {
  static constexpr std::int64_t capacity = std::int64_t{256} << 10;

  round_flag flag;
  std::byte small[48];
  std::byte large[capacity];
};

/// Rounds alternate between two buffers. No rank can be more than one round ahead of another, so
/// a buffer is never rewritten while it is read, and a round needs no closing barrier.
struct rank_buffers {
  round_buffer buffers[2];
  plan_order plans[2];  ///< Only calls with a list touch them.
  alignas(
      128) std::atomic<std::uint32_t> sleepers;  ///< Ranks that wait for this one to `wake` them.
  std::atomic<bool> has_left;
  std::atomic<int> cpu;  ///< Plus one: where it last waited, or woke a sleeper. It is only a hint.
};

/// The flags of a rank's rounds with one partner. The payload is in its `rank_buffers`.
struct alignas(64) pair_flags {
  round_flag flags[2];
  std::atomic<std::uint32_t> sleepers;
};

/// A view of that memory, which starts as all zeros.
class shm_group {
 public:
  /// The byte that is set while a subgroup has this memory.
  static constexpr std::int64_t in_use_byte = 64;

  shm_group(std::byte* memory, int size) noexcept : memory_(memory), size_(size) {}

  static std::size_t bytes_for(int size) noexcept {
    return header_bytes +
           to_size(size) * (sizeof(rank_buffers) + to_size(size) * sizeof(pair_flags));
  }

  /// How many ranks have left.
  [[nodiscard]] std::atomic<int>& departures() const noexcept {
    return *reinterpret_cast<std::atomic<int>*>(memory_);
  }

  [[nodiscard]] rank_buffers& operator[](int rank) const noexcept {
    return reinterpret_cast<rank_buffers*>(memory_ + header_bytes)[rank];
  }

  /// What `rank` writes in `round`. In a group of two, that is the buffer which it read in the
  /// round before. Its cache holds those lines already, so each crosses between the cores once a
  /// round, and need not be taken back from the reader first.
  [[nodiscard]] round_buffer& buffer_of(int rank, std::int64_t round) const noexcept {
    const int turn = static_cast<int>(round & 1);
    return size_ == 2 ? (*this)[rank ^ turn].buffers[0] : (*this)[rank].buffers[turn];
  }

  [[nodiscard]] pair_flags& between(int rank, int partner) const noexcept {
    return reinterpret_cast<pair_flags*>(&(*this)[size_])[rank * size_ + partner];
  }

 private:
  static constexpr std::size_t header_bytes = 128;

  std::byte* memory_;
  int size_;
};

}  // namespace lockstep::detail
