// The records that ranks, relays and the master send each other, and their encoding in a frame's
// body. Each `read` takes the world size, and throws `bad_frame` for a rank outside it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/frames.hpp"
#include "lockstep/comm/detail/bootstrap/id_map.hpp"
#include "lockstep/comm/detail/checks/failure_record.hpp"

namespace lockstep::detail {

/// A process asks to be a rank.
struct rank_claim {
  int rank = 0;
  /// Tells a rank's next `connect` from a second process that claims the same rank.
  std::int64_t process = 0;
  std::int64_t client = 0;  ///< The id of its connection at its relay.

  LOCKSTEP_LAZY
  void write(body_writer& out) const { out.add(rank).add(process).add(client); }
  LOCKSTEP_LAZY
  static rank_claim read(body_reader& in, int size) {
    return {in.between(0, size - 1), in.number(), in.number()};
  }
};

/// Which ranks have not joined, and what is known of the cause.
struct join_status {
  std::vector<int> missing;
  std::string cause;
  bool is_final = true;  ///< If not, it is a relay's guess, and the master's answer may follow.
  double timeout = 0;    ///< The timeout that has run out, if one has.

  LOCKSTEP_LAZY
  LOCKSTEP_COLD void write(body_writer& out) const {
    out.add(missing).add(cause).add(is_final ? 1 : 0).add_seconds(timeout);
  }
  LOCKSTEP_LAZY
  static LOCKSTEP_COLD join_status read(body_reader& in, int size) {
    return {in.ranks(size), in.message(), in.flag(), in.seconds()};
  }

  LOCKSTEP_LAZY
  [[noreturn]] LOCKSTEP_COLD void throw_timeout(const call_info& call, int size) const {
    auto made = call.make<timeout_error>(
        text(rank_list(missing), " of ", size, " did not join within ", timeout, " s; ", cause));
    made.missing = missing;
    made.seconds = timeout;
    throw std::move(made);
  }
};

/// Ranks that will post nothing more. That fails only the ranks that wait for them.
struct departure {
  enum class cause : std::uint8_t {
    left_group,
    finished,
    died,
    disconnected,  ///< Their machine's relay is lost, for `reason`.
    link_closed    ///< They ran the receiver's relay or the master, so no rank can be reached.
  };

  cause kind = cause::finished;
  std::vector<int> ranks = {};
  std::string reason = {};
  std::int64_t group = 0;  ///< For `left_group`.
  int relay_rank = 0;      ///< For `disconnected`: the rank that ran their relay.

  LOCKSTEP_LAZY
  static LOCKSTEP_COLD departure of_rank(cause kind, int rank, std::string_view reason = "",
                                         std::int64_t group = 0) {
    return {kind, std::vector<int>(1, rank), std::string(reason), group};
  }

  LOCKSTEP_LAZY
  LOCKSTEP_COLD void write(body_writer& out) const {
    out.add(static_cast<int>(kind)).add(ranks).add(reason).add(group).add(relay_rank);
  }
  LOCKSTEP_LAZY
  static LOCKSTEP_COLD departure read(body_reader& in, int size) {
    departure gone{static_cast<cause>(in.between(0, static_cast<int>(cause::link_closed))),
                   in.ranks(size), in.message(), in.number(), in.between(0, size - 1)};
    if (gone.ranks.empty()) reject_frame("a departure of nobody");
    return gone;
  }
};

inline constexpr std::string_view rank_died = "its process ended, by a signal or a call to exit";

LOCKSTEP_LAZY
LOCKSTEP_COLD body_writer write_failure(const failure_record& failure) {
  body_writer out;
  out.add(static_cast<int>(failure.kind)).add(failure.message.view());
  if (failure.kind == failure_record::cause::rank_failed) {
    out.add(failure.culprit).add(failure.is_users_text ? 1 : 0);
  } else if (failure.kind == failure_record::cause::mismatch) {
    out.add(failure.position.channel).add(failure.position.sequence);
  } else {
    std::vector<int> missing;
    for (const auto& [begin, end] : failure.missing) {
      for (int rank = begin; rank < end; ++rank) missing.push_back(rank);
    }
    out.add(missing).add_seconds(failure.seconds);
  }
  return out;
}

LOCKSTEP_LAZY
LOCKSTEP_COLD failure_record read_failure(body_reader& in, int size) {
  using cause = failure_record::cause;
  const auto kind = static_cast<cause>(in.between(0, static_cast<int>(cause::mismatch)));
  const std::string_view message = in.bytes();  // The error that quotes it escapes it.
  if (kind == cause::rank_failed) {
    const int culprit = in.between(0, size - 1);
    return failure_record::of_rank(culprit, message, in.flag());
  }
  if (kind == cause::mismatch) {
    return failure_record::of_mismatch({in.number(), in.number()}, message);
  }
  const std::vector<int> missing = in.ranks(size);
  return failure_record::of_timeout(missing, in.seconds(), message);
}

struct round_key {
  std::int64_t channel = 0;
  std::int64_t number = 0;

  operator map_key() const noexcept { return {channel, number}; }

  LOCKSTEP_LAZY
  void write(body_writer& out) const { out.add(channel).add(number); }
  LOCKSTEP_LAZY
  static round_key read(body_reader& in) { return {in.number(), in.number()}; }
};

LOCKSTEP_LAZY
[[gnu::noinline]] void sort_ranks(std::vector<int>& ranks) {
  std::sort(ranks.begin(), ranks.end());
}

/// One value from each of some ranks. Equal values are kept once, so that the signatures of ranks
/// that agree take the same room for any number of ranks. It iterates over (value, ranks).
template <class Ranks = std::vector<int>>
class basic_values_by_rank {
 public:
  [[nodiscard]] int rank_count() const noexcept { return rank_count_; }
  [[nodiscard]] auto begin() const noexcept { return ranks_.begin(); }
  [[nodiscard]] auto end() const noexcept { return ranks_.end(); }

  [[gnu::noinline]] void add(std::string_view value, const Ranks& ranks) {
    auto place = ranks_.lower_bound(value);
    if (place == ranks_.end() || std::string_view(place->first) != value) {
      place = ranks_.emplace_hint(place, value, Ranks());
    }
    for (const int rank : ranks) place->second.push_back(rank);
    rank_count_ += static_cast<int>(ranks.size());
  }

  [[gnu::noinline]] void merge(const basic_values_by_rank& other, int most) {
    if (other.rank_count_ > most - rank_count_) reject_frame("more ranks than a round has");
    for (const auto& [value, ranks] : other) add(value, ranks);
  }

  [[gnu::noinline]] void write(body_writer& out) {
    for (auto& [value, ranks] : ranks_) {
      sort_ranks(ranks);
      out.add(ranks).add(value);
    }
    out.add(Ranks());
  }

  [[gnu::noinline]] void read(body_reader& in, int size) {
    while (true) {
      const Ranks ranks = in.ranks(size);
      if (ranks.empty()) return;
      if (std::ssize(ranks) > size - rank_count_) reject_frame("more ranks than the job has");
      add(in.bytes(), ranks);
    }
  }

  [[gnu::noinline]] void clear() noexcept {
    ranks_.clear();
    rank_count_ = 0;
  }

 private:
  std::map<std::string, Ranks, std::less<>> ranks_;
  int rank_count_ = 0;
};
using values_by_rank = basic_values_by_rank<>;

/// What some of a round's ranks have posted.
LOCKSTEP_LAZY
struct basic_round_part {
  round_key key;
  int members = 0;  ///< How many ranks complete the round; 0 while this is empty.
  values_by_rank signatures;
  values_by_rank payloads;  ///< Only of the ranks that have one.

  void merge(const basic_round_part& other) {
    key = other.key;
    if (members == 0) members = other.members;
    if (other.members != members) reject_frame("a round that does not fit the other ranks'");
    signatures.merge(other.signatures, members);
    payloads.merge(other.payloads, members);
  }

  void clear() noexcept {
    members = 0;
    signatures.clear();
    payloads.clear();
  }

  void write(body_writer& out, bool with_payloads = true) {
    signatures.write(out.add_record(key).add(members));
    with_payloads ? payloads.write(out) : values_by_rank().write(out);
  }

  [[gnu::noinline]] static basic_round_part read(body_reader& in, int size) {
    basic_round_part part;
    part.key = round_key::read(in);
    part.members = in.between(1, size);
    part.signatures.read(in, size);
    part.payloads.read(in, size);
    return part;
  }
};
using round_part = basic_round_part<>;

}  // namespace lockstep::detail
