// Moves bytes between threads or processes through a board, one round at a time.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>

#include "lockstep/comm/board.hpp"
#include "lockstep/exec/thread_pool.hpp"

namespace lockstep::detail {

/// In a round, every rank fills its outbox, publishes, waits for all the others and reads their
/// inboxes. An inbox stays valid until this rank publishes again.
class shared_transport {
 public:
  shared_transport(const board& shared, int rank) noexcept : board_(shared), rank_(rank) {}

  [[nodiscard]] std::byte* outbox(std::int64_t bytes) const noexcept {
    return box(rank_, round_ + 1).payload(bytes);
  }

  void publish(std::int64_t digest) noexcept {
    mailbox& mine = box(rank_, ++round_);
    mine.digest = digest;
    // Sequentially consistent, like the two accesses in `doze`: either the sleeper sees this round
    // or this rank sees the sleeper.
    mine.round.store(round_);
    if (board_[rank_].sleepers.load() != 0) board_[rank_].ring();
  }

  [[nodiscard]] bool has_arrived(int peer) const noexcept {
    return box(peer, round_).round.load() == round_;
  }

  /// Waits for some tens of microseconds without sleeping, and says whether `peer` came.
  [[nodiscard]] bool arrives_soon(int peer) const noexcept {
    for (int spins = 0; spins < 400; ++spins) {
      if (has_arrived(peer)) return true;
      spins < 200 ? relax() : std::this_thread::yield();  // The peer may need this very core.
    }
    return false;
  }

  /// Sleeps until `peer` publishes or leaves, the job fails, or `seconds` pass.
  void doze(int peer, double seconds) const noexcept {
    seat& theirs = board_[peer];
    const std::uint32_t heard = theirs.doorbell.load();
    theirs.sleepers.fetch_add(1);
    if (!has_arrived(peer) && !theirs.has_left.load() && board_.first_reporter() < 0) {
      theirs.sleep(heard, seconds);
    }
    theirs.sleepers.fetch_sub(1);
  }

  [[nodiscard]] std::int64_t digest_of(int peer) const noexcept { return box(peer, round_).digest; }

  /// `bytes` is what `peer` passed to `outbox`.
  [[nodiscard]] const std::byte* inbox(int peer, std::int64_t bytes) const noexcept {
    return box(peer, round_).payload(bytes);
  }

 private:
  [[nodiscard]] mailbox& box(int rank, std::int64_t round) const noexcept {
    return board_[rank].mailboxes[round & 1];
  }

  const board& board_;
  int rank_;
  std::int64_t round_ = 0;
};

}  // namespace lockstep::detail
