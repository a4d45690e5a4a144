// A group's rounds over MPI: one message from each rank to each other, which starts with a digest.
//
// MPI's own collectives are not used. They cannot be cancelled, do not say who is missing, and
// leave the order of a sum open. All messages pass through memory that we own, and every receive
// has space for the longest, so ranks that disagree about a size cannot overrun anything.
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

/// Where a member of a group receives.
struct mpi_address {
  int rank;  ///< In the job.
  int tag;   ///< For the group's rounds; the next tag is for those of a pair.
};

class mpi_rounds final : public round_transport {
 public:
  mpi_rounds(const call_info& call, std::shared_ptr<mpi_failure_channel> failures,
             const std::vector<mpi_address>& members, int rank, std::int64_t channel)
      : round_transport(rank, static_cast<int>(members.size()),
                        capacities_for(std::ssize(members))),
        failures_(std::move(failures)),
        channel_(channel) {
    allocate_buffers(call);
    for (const mpi_address& member : members) peers_.push_back({member});
    failures_->add_group(this, [this] { leave(); });
  }

  mpi_rounds(const mpi_rounds&) = delete;
  mpi_rounds& operator=(const mpi_rounds&) = delete;

  ~mpi_rounds() override {
    failures_->remove_group(this);
    if (!has_left_) leave();
    if (is_lent_) never_free(std::move(memory_));
  }

  static transport make(const call_info& call, const std::shared_ptr<mpi_failure_channel>& failures,
                        const std::vector<mpi_address>& members, int rank, std::int64_t channel) {
    const auto rounds = std::make_shared<mpi_rounds>(call, failures, members, rank, channel);
    const auto split = [failures](const collective_call& coll, const subgroup& part) {
      const std::vector<mpi_address> all =
          coll.share(mpi_address{failures->rank(), failures->new_tags(coll.call())});
      std::vector<mpi_address> ours;
      ours.reserve(part.members.size());
      for (const int member : part.members) ours.push_back(all[to_size(member)]);
      return make(coll.call(), failures, ours, part.rank, part.channel);
    };
    return {rank, rounds->size(), failures, rounds, rounds, {}, split, failures->allows_threads(),
            "MPI"};
  }

  void announce(const signature& mine, int partner) override {
    if (has_left_) refuse_stopped_mpi({"mpi", nowhere});
    failures_->set_calling_thread();
    if (status_.mismatch) resume_after_mismatch();
    mine_ = &mine;
    partner_ = partner;
    status_ = {};
    has_sent_signature_ = false;
    began_ = 0;
    ++(partner == everyone ? group_rounds_ : state_of(partner).pair_rounds);
    const int tag_offset = partner == everyone ? 0 : 1;
    const std::int64_t common_bytes = std::exchange(state_of(rank()).bytes_out, 0);
    if (common_bytes > 0) write_prefix(rank());
    for_each_in_round([&](int peer, peer_state& theirs) {
      const std::int64_t bytes = common_bytes + std::exchange(theirs.bytes_out, 0);
      if (common_bytes == 0) write_prefix(peer);
      check_mpi(MPI_Isend(send_buffer(common_bytes > 0 ? rank() : peer) - prefix_bytes,
                          static_cast<int>(prefix_bytes + bytes), MPI_BYTE, theirs.address.rank,
                          theirs.address.tag + tag_offset, failures_->comm(), &theirs.sending),
                "MPI_Isend");
      check_mpi(MPI_Irecv(receive_buffer(peer) - prefix_bytes,
                          static_cast<int>(prefix_bytes + limits().to_all), MPI_BYTE,
                          theirs.address.rank, state_of(rank()).address.tag + tag_offset,
                          failures_->comm(), &theirs.receiving),
                "MPI_Irecv");
    });
  }

  round_status await(double seconds) override {
    // Few enough for an MPI that yields in each, perhaps for a whole time slice.
    constexpr int polls_without_clock = 16;
    for (int polls = began_ == 0 ? polls_without_clock : 1; polls > 0 && !advance();) --polls;
    if (status_.complete) return status_;
    if (began_ == 0) {
      began_ = now();
      status_.was_slow = true;
      while (now() < began_ + 50e-6) {
        if (advance()) return status_;
      }
    }
    for (const double until = now() + seconds; now() < until && !advance();) {
      failures_->poll();
      if (status_.mismatch || failures_->first_report() != nullptr) return back_off(1e-3), status_;
      back_off(now() - began_);
    }
    return status_;
  }

  void read_plans(std::span<plan_order> plans) override {
    for (int peer = 0; peer < size(); ++peer)
      plans[to_size(peer)] = peer == rank() ? mine_->plan : prefix_from(peer).plan;
  }

  [[nodiscard]] std::vector<missing_rank> absent() override {
    std::vector<missing_rank> missing;
    for_each_in_round([&](int peer, const peer_state& theirs) {
      // A rank that has announced the round but does not receive our message holds us up just as
      // much.
      if (theirs.receiving == MPI_REQUEST_NULL &&
          (theirs.sending == MPI_REQUEST_NULL || status_.mismatch))
        return;
      const auto left = failures_->departure_of(theirs.address.rank, channel_);
      const bool has_left = left && (partner_ == everyone ? left->group_rounds < group_rounds_
                                                          : left->pair_rounds < theirs.pair_rounds);
      missing.push_back({peer, has_left ? liveness::left : liveness::alive});
    });
    return missing;
  }

  [[nodiscard]] std::optional<signature> last_call(int peer) override {
    return failures_->last_call(state_of(peer).address.rank);
  }

 protected:
  std::byte* buffer_to(send_pattern /*kind*/, int peer, std::int64_t bytes) override {
    if (status_.mismatch) resume_after_mismatch();
    const int place = peer == everyone ? rank() : peer;
    state_of(place).bytes_out = bytes;
    return send_buffer(place);
  }

  const std::byte* buffer_from(send_pattern /*kind*/, int peer, std::int64_t /*bytes*/) override {
    return receive_buffer(peer);
  }

 private:
  struct peer_state {
    mpi_address address;
    std::int64_t pair_rounds = 0;
    std::int64_t bytes_out = 0;  ///< In this rank's own entry: the bytes that go to everyone.
    MPI_Request sending = MPI_REQUEST_NULL;
    MPI_Request receiving = MPI_REQUEST_NULL;
  };

  /// What comes before a message's payload.
  struct prefix {
    std::int64_t whole_digest;
    plan_order plan;
  };

  static constexpr std::int64_t prefix_bytes = sizeof(prefix);
  static constexpr std::int64_t header_bytes = 64;  // Keeps the payload on a cache-line boundary.

  static constexpr std::int64_t huge_page = std::int64_t{2} << 20;

  /// About 8 MiB each way for the whole group.
  static capacities capacities_for(std::int64_t ranks) noexcept {
    const std::int64_t each =
        std::clamp<std::int64_t>((8 << 20) / ranks / 64 * 64, 4 << 10, 256 << 10);
    return {each, each, each};
  }

  [[nodiscard]] std::int64_t buffer_bytes() const noexcept {
    return huge_page * ceil_div((header_bytes + limits().to_all) * 2 * size(), huge_page);
  }

  void allocate_buffers(const call_info& call) {
    memory_ = aligned_memory(call, buffer_bytes() + huge_page);
    // MPI has the kernel pin each page of a long message, which is cheap only for huge ones.
    buffers_ = memory_.data() + (0 - reinterpret_cast<std::uintptr_t>(memory_.data())) % huge_page;
    ::madvise(buffers_, to_size(buffer_bytes()), MADV_HUGEPAGE);
  }

  void leave() noexcept {
    has_left_ = true;
    is_lent_ = !abandon_requests();
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      const peer_state& theirs = state_of(peer);
      failures_->send_departure(theirs.address.rank, {channel_, group_rounds_, theirs.pair_rounds});
    }
    failures_->flush();
  }

  /// Returns false if MPI may still use the buffers.
  bool abandon_requests() noexcept {
    bool is_idle = true;
    for (peer_state& theirs : peers_) {
      is_idle = abandon_request(theirs.receiving, true) && is_idle;
      is_idle = abandon_request(theirs.sending, false) && is_idle;
    }
    return is_idle;
  }

  /// After a mismatch the ranks may go on, to compare their lists of tensors. The sends of the
  /// mismatched round may still be open then.
  LOCKSTEP_COLD void resume_after_mismatch() {
    status_ = {};
    if (abandon_requests()) return;
    never_free(std::move(memory_));
    allocate_buffers({"mpi", nowhere});
  }

  [[nodiscard]] peer_state& state_of(int peer) noexcept { return peers_[to_size(peer)]; }

  [[nodiscard]] std::byte* send_buffer(int peer) const noexcept {
    return buffers_ + peer * (header_bytes + limits().to_all) + header_bytes;
  }
  [[nodiscard]] std::byte* receive_buffer(int peer) const noexcept {
    return send_buffer(size() + peer);
  }

  void write_prefix(int peer) const noexcept {
    const prefix ours = {mine_->whole_digest, mine_->plan};
    std::memcpy(send_buffer(peer) - prefix_bytes, &ours, sizeof ours);
  }

  [[nodiscard]] prefix prefix_from(int peer) const noexcept {
    prefix theirs = {};
    std::memcpy(&theirs, receive_buffer(peer) - prefix_bytes, sizeof theirs);
    return theirs;
  }

  /// Each rank starts with its neighbour, so that they do not all write to rank 0 first.
  template <class Body>
  void for_each_in_round(const Body& body) {
    if (partner_ != everyone) return body(partner_, state_of(partner_));
    for (int step = 1; step < size(); ++step) {
      const int peer = rank() + step < size() ? rank() + step : rank() + step - size();
      body(peer, state_of(peer));
    }
  }

  /// Tests every request once, and says whether the round is over. After a mismatch the sends do
  /// not count, since a peer that has thrown may never receive them.
  bool advance() {
    bool has_all = true;
    bool has_sent = true;
    for_each_in_round([&](int peer, peer_state& theirs) {
      if (theirs.receiving != MPI_REQUEST_NULL) {
        if (!is_complete(theirs.receiving)) {
          has_all = false;
          status_.straggler = peer;
        } else if (prefix_from(peer).whole_digest != mine_->whole_digest) {
          status_.mismatch = true;
        }
      }
      has_sent = is_complete(theirs.sending) && has_sent;
    });
    if (status_.mismatch && !std::exchange(has_sent_signature_, true)) {
      for_each_in_round([&](int, const peer_state& theirs) {
        failures_->send_signature(theirs.address.rank, *mine_);
      });
    }
    return status_.complete = has_all && (has_sent || status_.mismatch);
  }

  std::shared_ptr<mpi_failure_channel> failures_;
  std::int64_t channel_;
  aligned_memory memory_;
  std::byte* buffers_ = nullptr;
  std::vector<peer_state> peers_;
  std::int64_t group_rounds_ = 0;
  bool has_left_ = false;
  bool is_lent_ = false;  // Whether MPI may still use the buffers.
  // The round in progress.
  const signature* mine_ = nullptr;
  int partner_ = everyone;
  round_status status_;
  bool has_sent_signature_ = false;
  double began_ = 0;  // 0 until the quick polls are spent.
};

}  // namespace lockstep::detail
