// What the ranks, the relays and the master tell each other, and how each is written in a body.
#pragma once

#include <algorithm>
#include <bit>
#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/frames.hpp"

namespace lockstep::detail {

/// A process asks for a rank.
struct seat_claim {
  int rank = 0;
  std::int64_t process = 0;  ///< Tells a rank's next meeting from a second process with its number.
  std::int64_t ticket = 0;   ///< Its connection, as its relay numbers them.

  void write(body_writer& out) const { out.add(rank).add(process).add(ticket); }
  static seat_claim read(body_reader& in, int size) {
    return {in.between(0, size - 1), in.number(), in.number()};
  }
};

/// Who has not joined, and what is known of the cause.
struct roll_answer {
  std::vector<int> missing;
  std::string cause;
  bool is_final = true;  ///< If not, the master's own answer may follow.

  [[nodiscard]] body_writer written() const {
    return body_writer().add(missing).add(cause).add(is_final ? 1 : 0);
  }
  static roll_answer read(body_reader& in, int size) {
    return {in.ranks(size), in.message(), in.flag()};
  }
};

/// Ranks that will post nothing more. That fails only those who wait for them.
struct departure {
  enum class manner : std::uint8_t {
    left_group,
    finished,
    died,
    cut_off,    ///< Their link is lost, for `reason`.
    ended_link  ///< They carried the receiver's link, so that nobody is in reach.
  };

  manner how = manner::finished;
  std::vector<int> ranks = {};
  std::string reason = {};
  std::int64_t group = 0;  ///< For `left_group`.
  int backend = 0;         ///< For `cut_off`: the rank that carried their link.

  [[nodiscard]] body_writer written(body_writer out = {}) const {
    return std::move(out.add(static_cast<int>(how)).add(ranks).add(reason).add(group).add(backend));
  }
  static departure read(body_reader& in, int size) {
    departure news{static_cast<manner>(in.between(0, static_cast<int>(manner::ended_link))),
                   in.ranks(size), in.message(), in.number(), in.between(0, size - 1)};
    if (news.ranks.empty()) reject_frame("a departure of nobody");
    return news;
  }
};

struct round_key {
  std::int64_t channel = 0;
  std::int64_t number = 0;
  auto operator<=>(const round_key&) const = default;

  void write(body_writer& out) const { out.add(channel).add(number); }
  static round_key read(body_reader& in) { return {in.number(), in.number()}; }
};

/// Why the job failed.
struct link_failure {
  static constexpr int timeout = -1;
  static constexpr int mismatch = -2;

  int culprit = timeout;  ///< A rank, or one of the two above.
  std::string reason = {};
  std::vector<int> missing = {};  ///< Of a timeout.
  double seconds = 0;             ///< Of a timeout.
  round_key call = {};            ///< Of a mismatch.

  [[nodiscard]] body_writer written() const {
    body_writer out;
    call.write(out.add(culprit).add(reason).add(missing).add(std::bit_cast<std::int64_t>(seconds)));
    return out;
  }
  static link_failure read(body_reader& in, int size) {
    return {in.between(mismatch, size - 1), in.message(), in.ranks(size),
            std::bit_cast<double>(in.number()), round_key::read(in)};
  }
};

/// Who said what. Equal words are kept once, so that agreement has one size for any number of
/// ranks.
class values_by_rank {
 public:
  [[nodiscard]] int speakers() const noexcept { return speakers_; }
  [[nodiscard]] auto begin() const noexcept { return ranks_.begin(); }
  [[nodiscard]] auto end() const noexcept { return ranks_.end(); }

  void add(std::string_view words, const std::vector<int>& ranks) {
    auto place = ranks_.find(words);
    if (place == ranks_.end()) place = ranks_.emplace(words, std::vector<int>()).first;
    place->second.insert(place->second.end(), ranks.begin(), ranks.end());
    speakers_ += static_cast<int>(ranks.size());
  }

  void merge(const values_by_rank& other, int most_speakers) {
    if (other.speakers_ > most_speakers - speakers_) reject_frame("more ranks than a round has");
    for (const auto& [words, ranks] : other) add(words, ranks);
  }

  void write(body_writer& out) {
    for (auto& [words, ranks] : ranks_) {
      std::sort(ranks.begin(), ranks.end());
      out.add(ranks).add(words);
    }
    out.add(std::vector<int>());
  }

  static values_by_rank read(body_reader& in, int size) {
    values_by_rank all;
    for (std::vector<int> ranks; !(ranks = in.ranks(size)).empty();) {
      if (std::ssize(ranks) > size - all.speakers_) reject_frame("more ranks than the job has");
      all.add(in.bytes(), ranks);
    }
    return all;
  }

 private:
  std::map<std::string, std::vector<int>, std::less<>> ranks_;
  int speakers_ = 0;
};

/// What some of a round's ranks have posted.
struct round_part {
  round_key key = {};
  int members = 0;  ///< How many ranks complete the round.
  values_by_rank calls = {};
  values_by_rank payloads = {};  ///< Only of those that have one.

  void merge(const round_part& other) {
    key = other.key;
    if (members == 0) members = other.members;
    if (other.members != members) reject_frame("a round that does not fit the other ranks'");
    calls.merge(other.calls, members);
    payloads.merge(other.payloads, members);
  }

  [[nodiscard]] body_writer written(body_writer out = {}) {
    key.write(out);
    calls.write(out.add(members));
    payloads.write(out);
    return out;
  }
  static round_part read(body_reader& in, int size) {
    return {round_key::read(in), in.between(1, size), values_by_rank::read(in, size),
            values_by_rank::read(in, size)};
  }
};

inline constexpr std::string_view rank_died = "its process ended, by a signal or a call to exit";

}  // namespace lockstep::detail
