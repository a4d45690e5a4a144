// A group's rounds over MPI: one message from each rank to each other, which starts with a digest.
//
// MPI's own collectives are not used. They cannot be cancelled, do not say who is missing, and
// leave the order of a sum open. All messages pass through memory that we own, and every receive
// has room for the longest, so ranks that disagree about a size cannot overrun anything.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/transport/mpi/failure_channel.hpp"
#include "lockstep/comm/detail/transport/round_transport.hpp"
#include "lockstep/core/detail/aligned_memory.hpp"

namespace lockstep::detail {

class mpi_rounds final : public round_transport {
 public:
  struct address {
    int rank;  ///< In the job.
    int tag;   ///< For the group's rounds; the next is for those of a pair.
  };

  mpi_rounds(const call_info& call, std::shared_ptr<mpi_failure_channel> link,
             const std::vector<address>& members, int rank, std::int64_t channel)
      : round_transport(rank, static_cast<int>(members.size()),
                        capacities_for(std::ssize(members))),
        link_(std::move(link)),
        channel_(channel) {
    allocate_buffers(call);
    for (const address& member : members) lines_.push_back({member});
  }

  mpi_rounds(const mpi_rounds&) = delete;
  mpi_rounds& operator=(const mpi_rounds&) = delete;

  ~mpi_rounds() override {
    if (!mpi_is_running()) return;
    const bool is_idle = give_up_requests();
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      const line& theirs = line_to(peer);
      link_->say_farewell(theirs.to.rank, {channel_, group_rounds_, theirs.pair_rounds});
    }
    link_->flush();
    if (!is_idle) never_free(std::move(memory_));
  }

  static transport make(const call_info& call, const std::shared_ptr<mpi_failure_channel>& link,
                        const std::vector<address>& members, int rank, std::int64_t channel) {
    const auto rounds = std::make_shared<mpi_rounds>(call, link, members, rank, channel);
    const auto split = [link](const collective_call& coll, const subgroup& part) {
      const std::vector<address> all =
          coll.share(address{link->rank(), link->new_tags(coll.call())});
      std::vector<address> ours;
      ours.reserve(part.members.size());
      for (const int member : part.members) ours.push_back(all[to_size(member)]);
      return make(coll.call(), link, ours, part.rank, part.channel);
    };
    return {rank, rounds->size(), link, rounds, rounds, {}, split, link->allows_threads(), "MPI"};
  }

  void announce(const signature& mine, int partner) override {
    link_->note_thread();
    if (seen_.mismatch) resume();
    mine_ = &mine;
    partner_ = partner;
    seen_ = {};
    has_shown_ = false;
    began_ = 0;
    ++(partner == everyone ? group_rounds_ : line_to(partner).pair_rounds);
    const int tag_offset = partner == everyone ? 0 : 1;
    const std::int64_t common_bytes = std::exchange(line_to(rank()).bytes_out, 0);
    if (common_bytes > 0) write_digest(rank());
    for_each_in_round([&](int peer, line& theirs) {
      const std::int64_t bytes = common_bytes + std::exchange(theirs.bytes_out, 0);
      if (common_bytes == 0) write_digest(peer);
      check_mpi(MPI_Isend(out_of(common_bytes > 0 ? rank() : peer) - digest_bytes,
                          static_cast<int>(digest_bytes + bytes), MPI_BYTE, theirs.to.rank,
                          theirs.to.tag + tag_offset, link_->comm(), &theirs.sending),
                "MPI_Isend");
      check_mpi(
          MPI_Irecv(in_from(peer) - digest_bytes, static_cast<int>(digest_bytes + limits().to_all),
                    MPI_BYTE, theirs.to.rank, line_to(rank()).to.tag + tag_offset, link_->comm(),
                    &theirs.receiving),
          "MPI_Irecv");
    });
  }

  round_status await(double seconds) override {
    // Few enough for an MPI that yields in each, perhaps for a whole time slice.
    constexpr int polls_without_clock = 16;
    for (int polls = began_ == 0 ? polls_without_clock : 1; polls > 0 && !advance();) --polls;
    if (seen_.complete) return seen_;
    if (began_ == 0) {
      began_ = now();
      seen_.was_slow = true;
      while (now() < began_ + 50e-6) {
        if (advance()) return seen_;
      }
    }
    for (const double until = now() + seconds; now() < until && !advance();) {
      link_->poll();
      if (seen_.mismatch || link_->first_report() != nullptr) return back_off(1e-3), seen_;
      back_off(now() - began_);
    }
    return seen_;
  }

  [[nodiscard]] std::vector<missing_rank> absent() override {
    std::vector<missing_rank> missing;
    for_each_in_round([&](int peer, const line& theirs) {
      // A rank that has announced the round but does not take our message holds us up just as much.
      if (theirs.receiving == MPI_REQUEST_NULL &&
          (theirs.sending == MPI_REQUEST_NULL || seen_.mismatch))
        return;
      const auto farewell = link_->farewell_of(theirs.to.rank, channel_);
      const bool has_left =
          farewell && (partner_ == everyone ? farewell->group_rounds < group_rounds_
                                            : farewell->pair_rounds < theirs.pair_rounds);
      missing.push_back({peer, has_left ? presence::left : presence::alive});
    });
    return missing;
  }

  [[nodiscard]] std::optional<signature> last_call(int peer) override {
    return link_->last_call(line_to(peer).to.rank);
  }

 protected:
  std::byte* outbox(audience /*kind*/, int peer, std::int64_t bytes) override {
    if (seen_.mismatch) resume();
    const int place = peer == everyone ? rank() : peer;
    line_to(place).bytes_out = bytes;
    return out_of(place);
  }

  const std::byte* inbox(audience /*kind*/, int peer, std::int64_t /*bytes*/) override {
    return in_from(peer);
  }

 private:
  struct line {
    address to;
    std::int64_t pair_rounds = 0;
    std::int64_t bytes_out = 0;  ///< This rank's own line has those for everyone.
    MPI_Request sending = MPI_REQUEST_NULL;
    MPI_Request receiving = MPI_REQUEST_NULL;
  };

  static constexpr std::int64_t digest_bytes = sizeof(signature::whole_digest);
  static constexpr std::int64_t header_room = 64;  // Keeps the payload on a cache line.

  static constexpr std::int64_t huge_page = std::int64_t{2} << 20;

  /// About 8 MiB each way for the whole group.
  static capacities capacities_for(std::int64_t ranks) noexcept {
    const std::int64_t each =
        std::clamp<std::int64_t>((8 << 20) / ranks / 64 * 64, 4 << 10, 256 << 10);
    return {each, each, each};
  }

  [[nodiscard]] std::int64_t buffer_bytes() const noexcept {
    return huge_page * ceil_div((header_room + limits().to_all) * 2 * size(), huge_page);
  }

  void allocate_buffers(const call_info& call) {
    memory_ = aligned_memory(call, buffer_bytes() + huge_page);
    // MPI has the kernel pin each page of a long message, which is cheap only for huge ones.
    buffers_ = memory_.data() + (0 - reinterpret_cast<std::uintptr_t>(memory_.data())) % huge_page;
    ::madvise(buffers_, to_size(buffer_bytes()), MADV_HUGEPAGE);
  }

  /// False if MPI may still use the buffers.
  bool give_up_requests() noexcept {
    bool is_idle = true;
    for (line& theirs : lines_) {
      is_idle = give_up(theirs.receiving, true) && is_idle;
      is_idle = give_up(theirs.sending, false) && is_idle;
    }
    return is_idle;
  }

  /// Ranks go on after a dissent to compare their lists, and its sends may still be open.
  LOCKSTEP_COLD void resume() {
    seen_ = {};
    if (give_up_requests()) return;
    never_free(std::move(memory_));
    allocate_buffers({"mpi", nowhere});
  }

  [[nodiscard]] line& line_to(int peer) noexcept { return lines_[to_size(peer)]; }

  [[nodiscard]] std::byte* out_of(int peer) const noexcept {
    return buffers_ + peer * (header_room + limits().to_all) + header_room;
  }
  [[nodiscard]] std::byte* in_from(int peer) const noexcept { return out_of(size() + peer); }

  void write_digest(int peer) const noexcept {
    std::memcpy(out_of(peer) - digest_bytes, &mine_->whole_digest, digest_bytes);
  }

  /// Each rank starts with its neighbour, so that they do not all write to rank 0 first.
  template <class Body>
  void for_each_in_round(const Body& body) {
    if (partner_ != everyone) return body(partner_, line_to(partner_));
    for (int step = 1; step < size(); ++step) {
      const int peer = rank() + step < size() ? rank() + step : rank() + step - size();
      body(peer, line_to(peer));
    }
  }

  /// Looks at every request once, and says whether the round is over. After a dissent the sends do
  /// not count, since a peer that has thrown may never take them.
  bool advance() {
    bool has_all = true;
    bool has_sent = true;
    for_each_in_round([&](int peer, line& theirs) {
      if (theirs.receiving != MPI_REQUEST_NULL) {
        if (!is_complete(theirs.receiving)) {
          has_all = false;
          seen_.straggler = peer;
        } else if (std::memcmp(in_from(peer) - digest_bytes, &mine_->whole_digest, digest_bytes) !=
                   0) {
          seen_.mismatch = true;
        }
      }
      has_sent = is_complete(theirs.sending) && has_sent;
    });
    if (seen_.mismatch && !std::exchange(has_shown_, true)) {
      for_each_in_round([&](int, const line& theirs) { link_->show(theirs.to.rank, *mine_); });
    }
    return seen_.complete = has_all && (has_sent || seen_.mismatch);
  }

  std::shared_ptr<mpi_failure_channel> link_;
  std::int64_t channel_;
  aligned_memory memory_;
  std::byte* buffers_ = nullptr;
  std::vector<line> lines_;
  std::int64_t group_rounds_ = 0;
  // The round in progress.
  const signature* mine_ = nullptr;
  int partner_ = everyone;
  round_status seen_;
  bool has_shown_ = false;
  double began_ = 0;  // 0 until the quick polls are spent.
};

}  // namespace lockstep::detail
