// Every collective on host memory, built from one step, the round: all ranks send some bytes with
// their signatures, wait for each other, and read. A host transport implements only the round.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/collective_call.hpp"
#include "lockstep/comm/detail/transport/transport.hpp"

namespace lockstep::detail {

/// A subclass is the control plane too: `announce` sends what the send buffers hold, and once
/// `await` is complete the receive buffers can be read until the next `buffer_to` or `announce`,
/// since a send buffer may be the memory that was just read. Every plane for host memory is one.
LOCKSTEP_LAZY
// NOLINTNEXTLINE(misc-multiple-inheritance): both are interfaces, with defaults but no state.
class basic_round_transport : public control_plane, public data_plane {
 public:
  [[nodiscard]] bool carries_signatures() const noexcept final { return true; }

  void all_reduce(const collective_call& coll, device_context /*device*/, region values,
                  const reduction& how) final {
    // Reading all that every rank has is quickest for two ranks, or for little data.
    if (size_ > 2 && values.bytes * size_ > most_read_whole)
      return reduce_in_slices(coll, values, how);
    in_pieces(values.bytes, limits_.to_all, [&](std::int64_t offset) {
      const region piece = piece_of(values, offset, limits_.to_all);
      copy_to_peer(send_pattern::all, everyone, piece);
      coll.exchange();
      combine(send_pattern::all, piece, piece.data, how);
    });
  }

  void reduce_scatter(const collective_call& coll, device_context /*device*/, regions parts,
                      std::byte* out, const reduction& how) final {
    if (const int root = limits_.to_each < limits_.to_all ? only_filled(parts) : -1; root >= 0)
      return reduce_to_one(coll, parts[to_size(root)], root == rank_ ? out : nullptr, how);
    in_pieces(longest_of(parts), limits_.to_each, [&](std::int64_t offset) {
      for_each_peer([&](int peer) {
        copy_to_peer(send_pattern::each, peer,
                     piece_of(parts[to_size(peer)], offset, limits_.to_each));
      });
      coll.exchange();
      const region own = piece_of(parts[to_size(rank_)], offset, limits_.to_each);
      if (own.bytes > 0) combine(send_pattern::each, own, out + offset, how);
    });
  }

  void all_gather(const collective_call& coll, device_context /*device*/, const std::byte* mine,
                  regions places) final {
    const region own = places[to_size(rank_)];
    const region source = {const_cast<std::byte*>(mine), own.bytes};
    in_pieces(longest_of(places), limits_.to_all, [&](std::int64_t offset) {
      const region piece = piece_of(source, offset, limits_.to_all);
      copy_to_peer(send_pattern::all, everyone, piece);
      coll.exchange();
      copy_own(piece_of(own, offset, limits_.to_all), piece.data);
      for_each_peer([&](int peer) {
        copy_from_peer(send_pattern::all, peer,
                       piece_of(places[to_size(peer)], offset, limits_.to_all));
      });
    });
  }

  void all_to_all(const collective_call& coll, device_context /*device*/, regions sent,
                  regions received, std::int64_t longest) final {
    in_pieces(longest, limits_.to_each, [&](std::int64_t offset) {
      const auto piece = [&](regions list, int peer) {
        return piece_of(list[to_size(peer)], offset, limits_.to_each);
      };
      for_each_peer([&](int peer) { copy_to_peer(send_pattern::each, peer, piece(sent, peer)); });
      coll.exchange();
      copy_own(piece(received, rank_), piece(sent, rank_).data);
      for_each_peer(
          [&](int peer) { copy_from_peer(send_pattern::each, peer, piece(received, peer)); });
    });
  }

  /// An all-to-all from the first `senders` ranks, in which the caller does the copying. `parts`
  /// have the same lengths on all ranks. A sender calls `write(buffer, piece)` for each piece of
  /// another rank's part. `read(piece, sources)` gets each piece of this rank's, and every sender's
  /// copy of it.
  template <class Write, class Read>
  void all_to_all_by(const collective_call& coll, regions parts, int senders, const Write& write,
                     const Read& read) {
    in_pieces(longest_of(parts), limits_.to_each, [&](std::int64_t offset) {
      for_each_peer([&](int peer) {
        const region piece = piece_of(parts[to_size(peer)], offset, limits_.to_each);
        if (rank_ < senders && piece.bytes > 0)
          write(buffer_to(send_pattern::each, peer, piece.bytes), piece);
      });
      coll.exchange();
      const region own = piece_of(parts[to_size(rank_)], offset, limits_.to_each);
      if (own.bytes == 0) return;
      for (int peer = 0; peer < senders; ++peer) {
        sources_[to_size(peer)] =
            peer == rank_ ? own.data : buffer_from(send_pattern::each, peer, own.bytes);
      }
      read(own, std::span(sources_).first(to_size(senders)));
    });
  }

  void send(const collective_call& coll, device_context /*device*/, region values, int to) final {
    in_pieces(values.bytes, limits_.to_partner, [&](std::int64_t offset) {
      copy_to_peer(send_pattern::partner, to, piece_of(values, offset, limits_.to_partner));
      coll.exchange();
    });
    coll.exchange();  // The receiver has read the last piece, so other rounds may reuse its buffer.
  }

  void receive(const collective_call& coll, device_context /*device*/, region values,
               int from) final {
    in_pieces(values.bytes, limits_.to_partner, [&](std::int64_t offset) {
      coll.exchange();
      copy_from_peer(send_pattern::partner, from, piece_of(values, offset, limits_.to_partner));
    });
    coll.exchange();
  }

 protected:
  /// Whom a round's bytes are for: the same for all, different ones for each, or one partner.
  enum class send_pattern : std::uint8_t { all, each, partner };

  /// The most bytes in one send buffer. All are multiples of 64, and `to_each` is at most `to_all`.
  struct capacities {
    std::int64_t to_all;
    std::int64_t to_each;
    std::int64_t to_partner;
  };

  basic_round_transport(int rank, int size, capacities limits)
      : rank_(rank), size_(size), limits_(limits), sources_(to_size(size)) {}

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] const capacities& limits() const noexcept { return limits_; }

  /// A buffer, aligned to 16, for 1 or more bytes that the next round takes to `peer` or
  /// `everyone`.
  virtual std::byte* buffer_to(send_pattern kind, int peer, std::int64_t bytes) = 0;

  /// What `peer` sent to this rank in the last round. `kind` and `bytes` are as it gave them.
  virtual const std::byte* buffer_from(send_pattern kind, int peer, std::int64_t bytes) = 0;

 private:
  static constexpr std::int64_t most_read_whole = std::int64_t{64} << 10;

  /// Calls `body(offset)` at least once, since even an empty call compares its signatures.
  template <class Body>
  static void in_pieces(std::int64_t bytes, std::int64_t piece, const Body& body) {
    std::int64_t offset = 0;
    do {
      body(offset);
    } while ((offset += piece) < bytes);
  }

  static region piece_of(region whole, std::int64_t offset, std::int64_t most) noexcept {
    if (offset >= whole.bytes) return {};
    return {whole.data + offset, std::min(whole.bytes - offset, most)};
  }

  static std::int64_t longest_of(regions list) noexcept {
    std::int64_t longest = 0;
    for (const region& each : list) longest = std::max(longest, each.bytes);
    return longest;
  }

  /// The one rank whose region is not empty, or -1 if there are none or several.
  static int only_filled(regions list) noexcept {
    int found = -1;
    for (int peer = 0; to_size(peer) < list.size(); ++peer) {
      if (list[to_size(peer)].bytes > 0 && std::exchange(found, peer) >= 0) return -1;
    }
    return found;
  }

  static void copy_own(region to, const std::byte* from) noexcept {
    if (to.bytes > 0 && to.data != from) std::memcpy(to.data, from, to_size(to.bytes));
  }

  template <class Body>
  void for_each_peer(const Body& body) const {
    for (int peer = 0; peer < size_; ++peer) {
      if (peer != rank_) body(peer);
    }
  }

  void copy_to_peer(send_pattern kind, int peer, region piece) {
    if (piece.bytes > 0)
      std::memcpy(buffer_to(kind, peer, piece.bytes), piece.data, to_size(piece.bytes));
  }

  void copy_from_peer(send_pattern kind, int peer, region piece) {
    if (piece.bytes > 0)
      std::memcpy(piece.data, buffer_from(kind, peer, piece.bytes), to_size(piece.bytes));
  }

  /// Reduces `own` with what the others sent.
  void combine(send_pattern kind, region own, std::byte* to, const reduction& how) {
    if (own.bytes == 0) return;
    sources_[to_size(rank_)] = own.data;
    for_each_peer([&](int peer) { sources_[to_size(peer)] = buffer_from(kind, peer, own.bytes); });
    how.combine(how, to, sources_, own.bytes);
  }

  /// With one reader, a sender can fill its whole buffer. `out` is null on the senders.
  void reduce_to_one(const collective_call& coll, region values, std::byte* out,
                     const reduction& how) {
    in_pieces(values.bytes, limits_.to_all, [&](std::int64_t offset) {
      const region piece = piece_of(values, offset, limits_.to_all);
      copy_to_peer(send_pattern::all, everyone, piece);
      coll.exchange();
      if (out != nullptr) combine(send_pattern::all, piece, out + offset, how);
    });
  }

  /// Rank r reduces slice r of each piece, and then all-gathers it. So a rank reads twice the data,
  /// however many ranks there are.
  void reduce_in_slices(const collective_call& coll, region values, const reduction& how) {
    in_pieces(values.bytes, limits_.to_each * size_, [&](std::int64_t offset) {
      const region piece = piece_of(values, offset, limits_.to_each * size_);
      const std::int64_t width = 64 * ceil_div(piece.bytes, std::int64_t{64} * size_);
      const auto slice = [&](int peer) { return piece_of(piece, peer * width, width); };
      for_each_peer([&](int peer) { copy_to_peer(send_pattern::each, peer, slice(peer)); });
      coll.exchange();
      combine(send_pattern::each, slice(rank_), slice(rank_).data, how);
      copy_to_peer(send_pattern::all, everyone, slice(rank_));
      coll.exchange();
      for_each_peer([&](int peer) { copy_from_peer(send_pattern::all, peer, slice(peer)); });
    });
  }

  int rank_;
  int size_;
  capacities limits_;
  std::vector<const std::byte*> sources_;
};
using round_transport = basic_round_transport<>;

}  // namespace lockstep::detail
