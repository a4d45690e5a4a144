// The collectives on contiguous host bytes. Each makes at least one round, even for no bytes, so
// that the signatures are compared before any output changes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/core/tally.hpp"
#include "lockstep/exec/cpu_engine.hpp"
#include "lockstep/reduce/combine_cpu.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// The part of `bytes` that the round at `offset` carries.
constexpr std::int64_t piece_at(std::int64_t offset, std::int64_t bytes) noexcept {
  return std::clamp<std::int64_t>(bytes - offset, 0, mailbox::capacity);
}

/// Sends `bytes` of `mine` in pieces, calling `receive(offset)` after each round. `longest` is the
/// most that any rank sends.
template <class Receive>
void send_in_pieces(const collective& step, const std::byte* mine, std::int64_t bytes,
                    std::int64_t longest, const Receive& receive) {
  if (longest == 0) return step.exchange();
  for (std::int64_t offset = 0; offset < longest; offset += mailbox::capacity) {
    const std::int64_t piece = piece_at(offset, bytes);
    if (piece > 0) std::memcpy(step.transport().outbox(piece), mine + offset, to_size(piece));
    step.exchange();
    receive(offset);
  }
}

template <class = void>
void all_reduce_bytes(const collective& step, simd_level level, std::byte* data, std::int64_t bytes,
                      dtype type, op reduction) {
  if (step.is_alone()) return step.exchange();
  send_in_pieces(step, data, bytes, bytes, [&](std::int64_t offset) {
    combine(level, data + offset, type, {step.transport(), step.size(), piece_at(offset, bytes)},
            reduction);
  });
}

/// Where one rank's bytes go.
struct destination {
  std::byte* data;
  std::int64_t bytes;
};

/// Copies each rank's bytes to `place_of(rank)`, whose sizes all ranks must know alike.
/// A null destination is passed over.
template <class Places>
void all_gather_bytes(const collective& step, const std::byte* mine, const Places& place_of) {
  const destination own = place_of(step.rank());
  if (step.is_alone()) {
    step.exchange();
    if (own.bytes > 0 && own.data != nullptr) std::memmove(own.data, mine, to_size(own.bytes));
    return;
  }
  std::int64_t longest = 0;
  for (int rank = 0; rank < step.size(); ++rank) longest = std::max(longest, place_of(rank).bytes);
  send_in_pieces(step, mine, own.bytes, longest, [&](std::int64_t offset) {
    for (int rank = 0; rank < step.size(); ++rank) {
      const destination theirs = place_of(rank);
      const std::int64_t piece = piece_at(offset, theirs.bytes);
      if (piece == 0 || theirs.data == nullptr) continue;
      std::memcpy(theirs.data + offset, step.transport().inbox(rank, piece), to_size(piece));
    }
  });
}

/// Replaces `tally` by the merger of all ranks' tallies.
template <class Tally>
void all_reduce_tally(const collective& step, Tally& tally) {
  static_assert(sizeof(Tally) <= mailbox::capacity);
  if (step.is_alone()) return step.exchange();
  std::memcpy(step.transport().outbox(sizeof tally), &tally, sizeof tally);
  step.exchange();
  for (int rank = 0; rank < step.size(); ++rank) {
    if (rank == step.rank()) continue;
    merge_tally(layout_of_tally<Tally>(), &tally, step.transport().inbox(rank, sizeof tally));
  }
}

/// A view as contiguous bytes: its own if it has no gaps, else a copy in `spare`.
template <class = void>
class flattened {
 public:
  flattened(const context& call, simd_level level, workspace& spare, const any_view& values)
      : level_(level),
        values_(values),
        data_(values.is_contiguous() ? bytes_of(values)
                                     : spare.reserve(call, values.size_bytes())) {}

  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  void read() const noexcept { copy(direction::to_flat); }
  void write_back() const noexcept { copy(direction::from_flat); }

 private:
  void copy(direction way) const noexcept {
    if (!values_.is_contiguous()) copy_flat(level_, values_, way, {data_, values_.type()});
  }

  simd_level level_;
  const any_view& values_;
  std::byte* data_;
};

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
