// The shared-memory transport, for threads and for the processes of one machine.
#pragma once

#include <sched.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/checks/rank_lines.hpp"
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

/// For a job whose ranks all share one segment.
LOCKSTEP_LAZY
class shm_failure_channel final : public failure_channel {
 public:
  shm_failure_channel(std::shared_ptr<const shm_segment> segment, int rank) noexcept
      : segment_(std::move(segment)), rank_(rank) {
    (*segment_)[rank].process.store(::getpid());
  }

  void report(const failure_record& failure) noexcept override {
    const std::scoped_lock lock(mutex_);
    segment_->report(rank_, failure);
  }

  [[nodiscard]] const failure_record* first_report() const noexcept override {
    return segment_->first_report();
  }

  LOCKSTEP_COLD void report_dead_ranks() override {
    for (int rank = 0; rank < segment_->size(); ++rank) {
      if (rank == rank_ || segment_->liveness_of(rank, false) != liveness::dead ||
          segment_->world_group()[rank].has_left.load()) {
        continue;
      }
      return report(
          failure_record::of_rank(rank, "its process ended, by a signal or a call to exit"));
    }
  }

  LOCKSTEP_COLD void publish_wait(const wait_record* wait) override {
    const std::scoped_lock lock(mutex_);
    rank_state& mine = (*segment_)[rank_];
    if (wait != nullptr) mine.wait.store(*wait);
    const int had = mine.has_wait.exchange(wait != nullptr) ? 1 : 0;
    segment_->wait_count().fetch_add((wait != nullptr ? 1 : 0) - had);
  }

  [[nodiscard]] LOCKSTEP_COLD std::vector<wait_record> published_waits() override {
    std::vector<wait_record> waits;
    for (int rank = 0; rank < segment_->size() && segment_->wait_count().load() > 0; ++rank) {
      if (!(*segment_)[rank].has_wait.load()) continue;
      if (const auto wait = (*segment_)[rank].wait.load()) waits.push_back(*wait);
    }
    return waits;
  }

  [[nodiscard]] flight_ring* record_of(int rank) const noexcept override {
    return &(*segment_)[rank].record;
  }

 private:
  std::shared_ptr<const shm_segment> segment_;
  int rank_;
  std::mutex mutex_;
};

LOCKSTEP_LAZY
class shm_rounds final : public round_transport {
 public:
  using subgroup_mapping = std::shared_ptr<const subgroup_memory>;

  /// `members` are ranks of the segment. `own_memory` is null for the whole job's group.
  LOCKSTEP_COLD shm_rounds(std::shared_ptr<const shm_segment> segment, std::vector<int> members,
                           int rank, subgroup_mapping own_memory)
      : round_transport(
            rank, static_cast<int>(members.size()),
            {round_buffer::capacity, round_buffer::capacity / std::ssize(members) / 64 * 64,
             round_buffer::capacity / 2}),
        segment_(std::move(segment)),
        members_(std::move(members)),
        own_memory_(std::move(own_memory)),
        group_(own_memory_ ? shm_group(static_cast<std::byte*>(own_memory_->memory.get()), size())
                           : segment_->world_group()),
        pair_rounds_(members_.size()),
        has_own_core_(std::cmp_less_equal(segment_->size(), std::thread::hardware_concurrency())) {}

  shm_rounds(const shm_rounds&) = delete;
  shm_rounds& operator=(const shm_rounds&) = delete;

  LOCKSTEP_COLD ~shm_rounds() override {
    group_[rank()].has_left.store(true);
    state_of(rank()).wake();
    if (own_memory_ && group_.departures().fetch_add(1) + 1 == size())
      segment_->free_group(own_memory_->offset, size());
  }

  /// The control and host planes of a group, with what splits it.
  LOCKSTEP_COLD static transport make(std::shared_ptr<const shm_segment> segment,
                                      std::vector<int> members, int rank,
                                      subgroup_mapping own_memory) {
    const auto rounds = std::make_shared<shm_rounds>(std::move(segment), std::move(members), rank,
                                                     std::move(own_memory));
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
    wake_mask_ = std::uint32_t{1} << (mine.position.channel & 31);
    next_ = first_peer();
    seen_ = {};
    round_flag& flag = flag_of(rank());
    flag.digest = digest_;
    if (mine.list_length >= 0) group_[rank()].plans[round_ & 1] = mine.plan;
    // Sequentially consistent, like the accesses in `futex_wait`: either the sleeper sees this
    // round, or this rank sees the sleeper.
    flag.round.store(round_);
    if (sleepers_of(rank()).load() == 0) return;
    publish_cpu();
    state_of(rank()).wake(wake_mask_);
  }

  round_status await(double seconds) override {
    const double until = seconds > 0 ? now() + seconds : 0;
    for (; next_ < peers_end(); ++next_) {
      if (next_ == rank()) continue;
      if (!has_arrived(next_)) {
        const bool is_new = std::exchange(seen_.straggler, next_) != next_;
        if (!(is_new && arrives_soon(next_)) && !(seconds > 0 && futex_wait(next_, until))) {
          return so_far();
        }
      }
      seen_.mismatch = seen_.mismatch || flag_of(next_).digest != digest_;
    }
    // The next round's buffer is free. Claim its line now, and not when the next call waits.
    if (partner_ == everyone) prefetch_for_writing(&group_.buffer_of(rank(), round_ + 1).flag);
    return {true, seen_.mismatch, seen_.was_slow, seen_.straggler};
  }

  void read_plans(std::span<plan_order> plans) override {
    for (int peer = 0; peer < size(); ++peer) plans[to_size(peer)] = group_[peer].plans[round_ & 1];
  }

  [[nodiscard]] LOCKSTEP_COLD std::vector<missing_rank> absent() override {
    std::vector<missing_rank> missing;
    for (int peer = next_; peer < peers_end(); ++peer) {
      if (peer == rank() || has_arrived(peer)) continue;
      const liveness state =
          group_[peer].has_left.load()
              ? liveness::left
              : segment_->liveness_of(members_[to_size(peer)], missing.size() < most_described);
      // It may have come just before it went.
      if (!has_arrived(peer)) missing.push_back({peer, state});
    }
    return missing;
  }

 protected:
  std::byte* buffer_to(send_pattern kind, int peer, std::int64_t bytes) override {
    return payload(kind, rank(), peer, bytes, 1);
  }

  const std::byte* buffer_from(send_pattern kind, int peer, std::int64_t bytes) override {
    return payload(kind, peer, rank(), bytes, 0);
  }

 private:
  /// A pair's rounds alternate between the halves of the buffer that the group's next round will
  /// use. Every rank has finished reading it, and both partners are at the same round of the group.
  [[nodiscard]] std::byte* payload(send_pattern kind, int from, int to, std::int64_t bytes,
                                   std::int64_t ahead) const noexcept {
    if (kind == send_pattern::partner) {
      const std::int64_t round = pair_rounds_[to_size(from == rank() ? to : from)] + ahead;
      return group_.buffer_of(from, group_round_ + 1).large + (round & 1) * limits().to_partner;
    }
    round_buffer& buffer = group_.buffer_of(from, group_round_ + ahead);
    // A sender has no part for itself, so two ranks use the same lines.
    if (kind == send_pattern::each)
      return buffer.large + (to > from ? to - 1 : to) * limits().to_each;
    return bytes <= std::int64_t{sizeof buffer.small} ? buffer.small : buffer.large;
  }

  LOCKSTEP_COLD transport split(const collective_call& coll, const subgroup& part) const {
    const int ranks = static_cast<int>(part.members.size());
    const std::int64_t offered = part.rank == 0 ? segment_->add_group(coll.call(), ranks) : 0;
    const std::int64_t offset = coll.share(offered)[to_size(part.members.front())];
    std::vector<int> members = part.members;
    for (int& member : members) member = members_[to_size(member)];
    return make(segment_, std::move(members), part.rank,
                segment_->map_group(coll.call(), offset, ranks));
  }

  [[nodiscard]] int first_peer() const noexcept { return partner_ == everyone ? 0 : partner_; }
  [[nodiscard]] int peers_end() const noexcept {
    return partner_ == everyone ? size() : partner_ + 1;
  }

  [[nodiscard]] rank_state& state_of(int peer) const noexcept {
    return (*segment_)[members_[to_size(peer)]];
  }

  [[nodiscard]] pair_flags& pair_flags_of(int peer) const noexcept {
    return group_.between(peer, peer == rank() ? partner_ : rank());
  }

  [[nodiscard]] round_flag& flag_of(int peer) const noexcept {
    return partner_ == everyone ? group_.buffer_of(peer, round_).flag
                                : pair_flags_of(peer).flags[round_ & 1];
  }

  [[nodiscard]] std::atomic<std::uint32_t>& sleepers_of(int peer) const noexcept {
    return partner_ == everyone ? group_[peer].sleepers : pair_flags_of(peer).sleepers;
  }

  /// Acquires the digest and the payload. It is sequentially consistent for `futex_wait`'s sake,
  /// which takes the same instruction on x86-64 and on aarch64. `peer` is never this rank, whose
  /// flag the other of two ranks may be rewriting.
  [[nodiscard]] bool has_arrived(int peer) const noexcept {
    return flag_of(peer).round.load() == round_;
  }

  /// Returns what it has published. Relaxed, since a stale value costs only time.
  int publish_cpu() noexcept {
    const int cpu = ::sched_getcpu() + 1;
    std::atomic<int>& published = group_[rank()].cpu;
    if (published.load(std::memory_order_relaxed) != cpu)
      published.store(cpu, std::memory_order_relaxed);
    return cpu;
  }

  /// Spins and yields briefly, and says whether `peer` came.
  [[nodiscard]] bool arrives_soon(int peer) noexcept {
    const std::atomic<std::int64_t>& theirs = flag_of(peer).round;
    const auto comes_within = [&](int tries, const auto& between) {
      for (; tries > 0 && theirs.load() != round_; --tries) between();
      return tries > 0;
    };
    bool shares_cpu = false;
    if (has_own_core_) {
      // A pause takes a tenth as long as a prompt round, so the first loads go without one.
      if (comes_within(200, [] {})) return true;
      const int cpu = publish_cpu();
      shares_cpu = cpu > 0 && cpu == group_[peer].cpu.load(std::memory_order_relaxed);
      if (!shares_cpu && comes_within(256, relax)) return true;
    }
    seen_.was_slow = true;
    // Ranks that yield to each other can stay on one CPU while another is idle. So this one sleeps,
    // since the kernel looks for an idle CPU when it wakes a thread.
    if (shares_cpu) return false;
    // The peer may need this very core. On a busy machine each yield can last a whole time slice.
    const double until = now() + 2e-3;
    for (int yields = 0; yields < 200 && theirs.load() != round_ && now() < until; ++yields) {
      std::this_thread::yield();
    }
    return theirs.load() == round_;
  }

  /// Sleeps until `peer` comes or leaves, the job fails, or the time is up. Says whether it came.
  [[nodiscard]] bool futex_wait(int peer, double until) const noexcept {
    const std::uint32_t seen_count = state_of(peer).wake_count.load();
    sleepers_of(peer).fetch_add(1);
    if (!has_arrived(peer) && !group_[peer].has_left.load() && segment_->first_reporter() < 0) {
      state_of(peer).futex_wait(seen_count, wake_mask_, until);
    }
    sleepers_of(peer).fetch_sub(1);
    return has_arrived(peer);
  }

  /// A missing rank must not hide a mismatch among those after it.
  [[nodiscard]] round_status so_far() const noexcept {
    round_status seen = seen_;
    for (int peer = next_; peer < peers_end() && !seen.mismatch; ++peer) {
      seen.mismatch = peer != rank() && has_arrived(peer) && flag_of(peer).digest != digest_;
    }
    return seen;
  }

  std::shared_ptr<const shm_segment> segment_;
  std::vector<int> members_;
  subgroup_mapping own_memory_;
  shm_group group_;
  std::int64_t group_round_ = 0;
  std::vector<std::int64_t> pair_rounds_;
  bool has_own_core_;
  // The round in progress.
  int partner_ = everyone;
  std::int64_t round_ = 0;
  std::int64_t digest_ = 0;
  std::uint32_t wake_mask_ = 0;  // So that a sleeper is not woken by the rounds of other channels.
  int next_ = 0;                 // Those before it have arrived.
  round_status seen_;
};

/// For `rank` of a job whose ranks all share this segment.
LOCKSTEP_LAZY_COLD transport shm_transport(const std::shared_ptr<const shm_segment>& segment,
                                           int rank) {
  transport made = shm_rounds<>::make(segment, all_ranks(segment->size()), rank, {});
  made.job = std::make_shared<shm_failure_channel<>>(segment, rank);
  made.name = "shared memory";
  return made;
}

}  // namespace lockstep::detail
