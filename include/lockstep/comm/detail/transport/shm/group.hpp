// The layout of the shared memory in which one group holds its rounds.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "lockstep/core/detail/checked_size.hpp"

namespace lockstep::detail {

struct round_flag {
  std::atomic<std::int64_t> round;  ///< Stored last; it publishes the digest and the payload.
  std::int64_t digest;
};

/// What one rank says in one round. A small payload shares the flag's cache line, so that flag,
/// signature and data cross between cores in one transfer.
struct alignas(128) mailbox {
  static constexpr std::int64_t capacity = std::int64_t{256} << 10;

  round_flag flag;
  std::byte small[48];
  std::byte large[capacity];
};

/// Rounds alternate between two mailboxes. No rank can be more than one round ahead of another, so
/// a mailbox is never rewritten while it is read, and a round needs no closing barrier.
struct seat {
  mailbox mailboxes[2];
  alignas(128) std::atomic<std::uint32_t> sleepers;  ///< Ranks that want this one to ring.
  std::atomic<bool> has_left;
};

/// The same for the rounds that a rank holds with one partner. The payload is in its mailbox.
struct alignas(64) pair_seat {
  round_flag flags[2];
  std::atomic<std::uint32_t> sleepers;
};

/// All zeros is its starting state.
class room {
 public:
  room(std::byte* memory, int size) noexcept : memory_(memory), size_(size) {}

  static std::size_t bytes_for(int size) noexcept {
    return header_bytes + to_size(size) * (sizeof(seat) + to_size(size) * sizeof(pair_seat));
  }

  [[nodiscard]] std::atomic<int>& departures() const noexcept {
    return *reinterpret_cast<std::atomic<int>*>(memory_);
  }

  [[nodiscard]] seat& operator[](int rank) const noexcept {
    return reinterpret_cast<seat*>(memory_ + header_bytes)[rank];
  }

  [[nodiscard]] pair_seat& between(int rank, int partner) const noexcept {
    return reinterpret_cast<pair_seat*>(&(*this)[size_])[rank * size_ + partner];
  }

 private:
  static constexpr std::size_t header_bytes = 128;

  std::byte* memory_;
  int size_;
};

}  // namespace lockstep::detail
