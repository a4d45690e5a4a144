// The transport for threads, and for the processes of one machine.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/transport/round_transport.hpp"
#include "lockstep/comm/detail/transport/shm/segment.hpp"
#include "lockstep/exec/detail/cpu/thread_pool.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
void prefetch_for_writing(const void* address) noexcept {
#if defined(__x86_64__)
  __asm__ volatile("prefetchw (%0)" : : "r"(address));  // The builtin needs a -march for this.
#else
  __builtin_prefetch(address, 1);
#endif
}

/// The link of a job whose ranks are all on one board.
LOCKSTEP_LAZY
class shm_failure_channel final : public failure_channel {
 public:
  shm_failure_channel(std::shared_ptr<const shm_segment> shared, int rank) noexcept
      : board_(std::move(shared)), rank_(rank) {
    (*board_)[rank].process.store(::getpid());
  }

  void report(const failure_notice& notice) noexcept override {
    const std::scoped_lock lock(mutex_);
    board_->report(rank_, notice);
  }

  [[nodiscard]] const failure_notice* first_report() const noexcept override {
    return board_->first_report();
  }

  void report_losses() override {
    for (int rank = 0; rank < board_->size(); ++rank) {
      if (rank == rank_ || board_->presence_of(rank, false) != presence::dead ||
          board_->main_room()[rank].has_left.load()) {
        continue;
      }
      return report(
          failure_notice::of_rank(rank, "its process ended, by a signal or a call to exit"));
    }
  }

  void publish_wait(const wait_note* note) override {
    const std::scoped_lock lock(mutex_);
    berth& mine = (*board_)[rank_];
    if (note != nullptr) mine.note.store(*note);
    const int had = mine.has_note.exchange(note != nullptr) ? 1 : 0;
    board_->note_count().fetch_add((note != nullptr ? 1 : 0) - had);
  }

  [[nodiscard]] std::vector<wait_note> published_waits() override {
    std::vector<wait_note> posted;
    for (int rank = 0; rank < board_->size() && board_->note_count().load() > 0; ++rank) {
      if (!(*board_)[rank].has_note.load()) continue;
      if (const auto note = (*board_)[rank].note.load()) posted.push_back(*note);
    }
    return posted;
  }

  [[nodiscard]] flight_ring* record_of(int rank) const noexcept override {
    return &(*board_)[rank].record;
  }

 private:
  std::shared_ptr<const shm_segment> board_;
  int rank_;
  std::mutex mutex_;
};

LOCKSTEP_LAZY
class shm_rounds final : public round_transport {
 public:
  /// A subgroup's room, and its place in the board's file.
  struct annex {
    std::shared_ptr<void> memory;
    std::int64_t place;
  };

  /// `berths` are the members' places on the board. Without an annex, they use the main room.
  shm_rounds(std::shared_ptr<const shm_segment> shared, std::vector<int> berths, int rank,
             annex extra)
      : round_transport(rank, static_cast<int>(berths.size()),
                        {mailbox::capacity, mailbox::capacity / std::ssize(berths) / 64 * 64,
                         mailbox::capacity / 2}),
        board_(std::move(shared)),
        berths_(std::move(berths)),
        annex_(std::move(extra)),
        room_(annex_.memory ? room(static_cast<std::byte*>(annex_.memory.get()), size())
                            : board_->main_room()),
        pair_rounds_(berths_.size()),
        has_own_core_(std::cmp_less_equal(board_->size(), std::thread::hardware_concurrency())) {}

  shm_rounds(const shm_rounds&) = delete;
  shm_rounds& operator=(const shm_rounds&) = delete;

  ~shm_rounds() override {
    room_[rank()].has_left.store(true);
    berth_of(rank()).ring();
    if (annex_.memory && room_.departures().fetch_add(1) + 1 == size())
      board_->free_room(annex_.place, size());
  }

  /// The control and host planes of a group, with what splits it.
  static transport make(std::shared_ptr<const shm_segment> shared, std::vector<int> berths,
                        int rank, annex extra) {
    const auto rounds =
        std::make_shared<shm_rounds>(std::move(shared), std::move(berths), rank, std::move(extra));
    return {rank,
            rounds->size(),
            {},
            rounds,
            rounds,
            {},
            [rounds](const collective_call& coll, const subgroup& part) {
              return rounds->split(coll, part);
            }};
  }

  void announce(const signature& mine, int partner) override {
    partner_ = partner;
    round_ = partner == everyone ? ++group_round_ : ++pair_rounds_[to_size(partner)];
    digest_ = mine.whole_digest;
    tone_ = std::uint32_t{1} << (mine.position.channel & 31);
    next_ = first_peer();
    seen_ = {};
    round_flag& flag = flag_of(rank());
    flag.digest = digest_;
    // Sequentially consistent, like the accesses in `doze`: either the sleeper sees this round, or
    // this rank sees the sleeper.
    flag.round.store(round_);
    if (sleepers_of(rank()).load() != 0) berth_of(rank()).ring(tone_);
  }

  round_status await(double seconds) override {
    const double until = seconds > 0 ? now() + seconds : 0;
    for (; next_ < peers_end(); ++next_) {
      if (next_ == rank()) continue;
      if (!has_arrived(next_)) {
        const bool is_new = std::exchange(seen_.straggler, next_) != next_;
        if (!(is_new && arrives_soon(next_)) && !(seconds > 0 && doze(next_, until))) {
          return so_far();
        }
      }
      seen_.mismatch = seen_.mismatch || flag_of(next_).digest != digest_;
    }
    // All have finished with the other mailbox. Claim its line now, and not when the next call
    // waits.
    if (partner_ == everyone) prefetch_for_writing(&room_[rank()].mailboxes[~round_ & 1].flag);
    return {true, seen_.mismatch, seen_.was_slow, seen_.straggler};
  }

  [[nodiscard]] std::vector<missing_rank> absent() override {
    std::vector<missing_rank> missing;
    for (int peer = next_; peer < peers_end(); ++peer) {
      if (has_arrived(peer)) continue;
      const presence state =
          room_[peer].has_left.load()
              ? presence::left
              : board_->presence_of(berths_[to_size(peer)], missing.size() < most_described);
      // It may have come just before it went.
      if (!has_arrived(peer)) missing.push_back({peer, state});
    }
    return missing;
  }

 protected:
  std::byte* outbox(audience kind, int peer, std::int64_t bytes) override {
    return payload(kind, rank(), peer, bytes, 1);
  }

  const std::byte* inbox(audience kind, int peer, std::int64_t bytes) override {
    return payload(kind, peer, rank(), bytes, 0);
  }

 private:
  /// A pair's rounds alternate between the halves of the mailbox that the group's next round will
  /// use. Every rank has finished reading it, and both partners are at the same round of the group.
  [[nodiscard]] std::byte* payload(audience kind, int from, int to, std::int64_t bytes,
                                   std::int64_t ahead) const noexcept {
    if (kind == audience::partner) {
      const std::int64_t round = pair_rounds_[to_size(from == rank() ? to : from)] + ahead;
      return room_[from].mailboxes[(group_round_ + 1) & 1].large +
             (round & 1) * limits().to_partner;
    }
    mailbox& box = room_[from].mailboxes[(group_round_ + ahead) & 1];
    if (kind == audience::each) return box.large + to * limits().to_each;
    return bytes <= std::int64_t{sizeof box.small} ? box.small : box.large;
  }

  transport split(const collective_call& coll, const subgroup& part) const {
    const int ranks = static_cast<int>(part.members.size());
    const std::int64_t offered = part.rank == 0 ? board_->add_room(coll.call(), ranks) : 0;
    const std::int64_t place = coll.share(offered)[to_size(part.members.front())];
    std::vector<int> berths;
    berths.reserve(part.members.size());
    for (const int member : part.members) berths.push_back(berths_[to_size(member)]);
    return make(board_, std::move(berths), part.rank,
                {board_->map_room(coll.call(), place, ranks), place});
  }

  [[nodiscard]] int first_peer() const noexcept { return partner_ == everyone ? 0 : partner_; }
  [[nodiscard]] int peers_end() const noexcept {
    return partner_ == everyone ? size() : partner_ + 1;
  }

  [[nodiscard]] berth& berth_of(int peer) const noexcept {
    return (*board_)[berths_[to_size(peer)]];
  }

  [[nodiscard]] pair_seat& pair_seat_of(int peer) const noexcept {
    return room_.between(peer, peer == rank() ? partner_ : rank());
  }

  [[nodiscard]] round_flag& flag_of(int peer) const noexcept {
    return partner_ == everyone ? room_[peer].mailboxes[round_ & 1].flag
                                : pair_seat_of(peer).flags[round_ & 1];
  }

  [[nodiscard]] std::atomic<std::uint32_t>& sleepers_of(int peer) const noexcept {
    return partner_ == everyone ? room_[peer].sleepers : pair_seat_of(peer).sleepers;
  }

  /// Acquires the digest and the payload. It is sequentially consistent for `doze`'s sake, which
  /// takes the same instruction on x86-64 and on aarch64.
  [[nodiscard]] bool has_arrived(int peer) const noexcept {
    return flag_of(peer).round.load() == round_;
  }

  /// Waits a moment without sleeping, and says whether `peer` came.
  [[nodiscard]] bool arrives_soon(int peer) noexcept {
    const std::atomic<std::int64_t>& theirs = flag_of(peer).round;
    const auto comes_within = [&](int tries, const auto& between) {
      for (; tries > 0 && theirs.load() != round_; --tries) between();
      return tries > 0;
    };
    // A pause takes a tenth as long as a prompt round, so the first looks go without.
    if (has_own_core_ && (comes_within(200, [] {}) || comes_within(256, relax))) return true;
    seen_.was_slow = true;
    // The peer may need this very core. On a busy machine each yield can last a whole time slice.
    const double until = now() + 2e-3;
    for (int yields = 0; yields < 200 && theirs.load() != round_ && now() < until; ++yields) {
      std::this_thread::yield();
    }
    return theirs.load() == round_;
  }

  /// Sleeps until `peer` comes or leaves, the job fails, or the time is up. Says whether it came.
  [[nodiscard]] bool doze(int peer, double until) const noexcept {
    const std::uint32_t heard = berth_of(peer).doorbell.load();
    sleepers_of(peer).fetch_add(1);
    if (!has_arrived(peer) && !room_[peer].has_left.load() && board_->first_reporter() < 0) {
      berth_of(peer).sleep(heard, tone_, until);
    }
    sleepers_of(peer).fetch_sub(1);
    return has_arrived(peer);
  }

  /// A missing rank must not hide a dissent among those after it.
  [[nodiscard]] round_status so_far() const noexcept {
    round_status seen = seen_;
    for (int peer = next_; peer < peers_end() && !seen.mismatch; ++peer) {
      seen.mismatch = has_arrived(peer) && flag_of(peer).digest != digest_;
    }
    return seen;
  }

  std::shared_ptr<const shm_segment> board_;
  std::vector<int> berths_;
  annex annex_;
  room room_;
  std::int64_t group_round_ = 0;
  std::vector<std::int64_t> pair_rounds_;
  bool has_own_core_;
  // The round in progress.
  int partner_ = everyone;
  std::int64_t round_ = 0;
  std::int64_t digest_ = 0;
  std::uint32_t tone_ = 0;  // So that a sleeper is not woken by the rounds of other channels.
  int next_ = 0;            // Those before it have arrived.
  round_status seen_;
};

/// For `rank` of a job whose ranks are all on this board.
LOCKSTEP_LAZY
transport shm_transport(const std::shared_ptr<const shm_segment>& shared, int rank) {
  std::vector<int> berths(to_size(shared->size()));
  std::iota(berths.begin(), berths.end(), 0);
  transport made = shm_rounds<>::make(shared, std::move(berths), rank, {});
  made.job = std::make_shared<shm_failure_channel<>>(shared, rank);
  made.name = "shared memory";
  return made;
}

}  // namespace lockstep::detail
