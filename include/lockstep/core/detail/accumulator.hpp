// An accumulator is a statistic that threads and ranks can merge in any order with the same result.
//
// It is a struct of int64 words with a member `sums` (exact sums and counts, merged by adding) and
// optionally, after it, a member `maxima` (merged by taking the larger). All zeros means empty.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lockstep/core/detail/exact_sum.hpp"

namespace lockstep::detail {

/// The least and greatest float seen, as keys that order like the floats and exceed zero.
class float_range {
 public:
  /// An empty range, with `low` above `high`, changes nothing.
  LOCKSTEP_PORTABLE void include(float low, float high) noexcept {
    if (!(low <= high)) return;
    if (key(-low) > negated_low_) negated_low_ = key(-low);
    if (key(high) > high_) high_ = key(high);
  }

  /// Both are 0 if nothing was included.
  [[nodiscard]] double low() const noexcept { return high_ == 0 ? 0 : -number(negated_low_); }
  [[nodiscard]] double high() const noexcept { return high_ == 0 ? 0 : number(high_); }

 private:
  static constexpr std::uint32_t sign_bit = 0x80000000U;

  LOCKSTEP_PORTABLE static std::int64_t key(float value) noexcept {
    const auto bits = bit_cast<std::uint32_t>(value);
    return (bits & sign_bit) != 0 ? ~bits : bits | sign_bit;
  }

  static double number(std::int64_t key) noexcept {
    const auto bits = static_cast<std::uint32_t>(key);
    return bit_cast<float>((bits & sign_bit) != 0 ? bits ^ sign_bit : ~bits);
  }

  std::int64_t negated_low_ = 0;
  std::int64_t high_ = 0;
};

/// The earliest of some tokens, by call, row and column, as a key that is the larger the earlier it
/// is. It is 0 for none. A call, row or column too large for its bits saturates.
class first_place {
 public:
  /// Counts the token as one of call 0. `after_calls` gives the key for a later call.
  LOCKSTEP_PORTABLE void include(std::int64_t row, std::int64_t column) noexcept {
    const std::int64_t place = lesser(row, last_index) << index_bits | lesser(column, last_index);
    key_ = greater(key_, ceiling - place);
  }

  LOCKSTEP_PORTABLE static std::int64_t after_calls(std::int64_t key, std::int64_t calls) noexcept {
    const std::int64_t room = (key - 1) >> 2 * index_bits;
    return key == 0 ? 0 : key - (lesser(calls, room) << 2 * index_bits);
  }

  [[nodiscard]] bool exists() const noexcept { return key_ != 0; }
  [[nodiscard]] std::int64_t call() const noexcept { return (ceiling - key_) >> 2 * index_bits; }
  [[nodiscard]] std::int64_t row() const noexcept {
    return (ceiling - key_) >> index_bits & last_index;
  }
  [[nodiscard]] std::int64_t column() const noexcept { return (ceiling - key_) & last_index; }

 private:
  static constexpr int index_bits = 24;
  static constexpr std::int64_t last_index = (std::int64_t{1} << index_bits) - 1;
  static constexpr std::int64_t ceiling = std::int64_t{1} << 62;

  std::int64_t key_ = 0;
};

/// How an accumulator's bytes divide into added and maximised words.
struct accumulator_layout {
  std::size_t sum_bytes;
  std::size_t bytes;
};

template <class Accumulator>
constexpr accumulator_layout layout_of_accumulator() noexcept {
  static_assert(std::has_unique_object_representations_v<Accumulator> &&
                sizeof(Accumulator) % 8 == 0);
  return {sizeof(Accumulator::sums), sizeof(Accumulator)};
}

/// Where a call adds what it gathers. A layout shorter than the call's accumulator takes only its
/// first sums and its first maxima, and an empty one takes nothing.
struct accumulator_target {
  void* words = nullptr;
  accumulator_layout layout = {0, 0};
  /// The calls that have added to it. If there are any, its first maximum is a `first_place`.
  std::int64_t earlier_calls = 0;

  /// What to merge into the word `at`, of an accumulator whose sums are `sum_bytes` long.
  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t word_for(std::size_t at, const std::int64_t* from,
                                                       std::size_t sum_bytes) const noexcept {
    const std::size_t sums = layout.sum_bytes / 8;
    if (at < sums) return from[at];
    const std::int64_t maximum = from[sum_bytes / 8 + at - sums];
    return at == sums ? first_place::after_calls(maximum, earlier_calls) : maximum;
  }
};

inline void merge_accumulator(const accumulator_target& into, const void* from,
                              std::size_t sum_bytes) noexcept {
  using word [[gnu::may_alias]] = std::int64_t;
  auto* __restrict const ours = static_cast<word*>(into.words);
  const auto* __restrict const theirs = static_cast<const word*>(from);
  const accumulator_layout layout = into.layout;
  std::size_t i = 0;
  for (; i < layout.sum_bytes / 8; ++i) ours[i] += theirs[i];
  for (; i < layout.bytes / 8; ++i) {
    ours[i] = greater<std::int64_t>(ours[i], into.word_for(i, theirs, sum_bytes));
  }
}

/// The mean, or 0 if the count is 0.
LOCKSTEP_PORTABLE constexpr double mean_of(double sum, std::int64_t count) noexcept {
  return count == 0 ? 0 : sum / static_cast<double>(count);
}

}  // namespace lockstep::detail
