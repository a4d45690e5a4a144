// Formats one value for each rank as lines of an error. Ranks with equal values share a line.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/detail/text.hpp"

namespace lockstep::detail {

/// The most ranks, or sets of like ranks, that a message gives a line each.
inline constexpr std::size_t most_described = 8;

inline constexpr std::string_view same_lists_remedy =
    "Give every rank a list of the same dtypes and shapes, in the same order.";

/// In ascending order. It uses `qsort`, since `std::sort` is slow to compile.
LOCKSTEP_LAZY_COLD std::vector<int> sorted_ranks(std::vector<int> ranks) {
  if (ranks.empty()) return ranks;
  std::qsort(ranks.data(), ranks.size(), sizeof(int), [](const void* a, const void* b) {
    return *static_cast<const int*>(a) - *static_cast<const int*>(b);
  });
  return ranks;
}

/// A line for each distinct one of `values`, with the ranks that have it. Equal values count as
/// distinct if their `digests`, when given, differ. If there are too many lines, it shows the
/// rarest values and the most common one.
LOCKSTEP_LAZY_COLD std::string lines_by_rank(const std::vector<int>& ranks,
                                             const std::vector<std::string>& values,
                                             std::span<const std::int64_t> digests = {}) {
  const auto are_alike = [&](std::size_t a, std::size_t b) {
    return (digests.empty() || digests[a] == digests[b]) && values[a] == values[b];
  };
  // For each set of like ranks, its size at the index of its first one. The others stay 0.
  std::vector<int> sizes(ranks.size());
  std::size_t sets = 0;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    std::size_t first = 0;
    while (first < i && (sizes[first] == 0 || !are_alike(first, i))) ++first;
    if (sizes[first]++ == 0) ++sets;
  }
  std::string lines;
  for (std::size_t line = 1; line <= sets && line <= most_described; ++line) {
    std::size_t next = 0;
    while (sizes[next] == 0) ++next;
    for (std::size_t i = next; sets > most_described && i < sizes.size(); ++i) {
      if (sizes[i] > 0 && (sizes[i] < sizes[next]) == (line < most_described)) next = i;
    }
    sizes[next] = 0;
    std::vector<int> theirs;
    for (std::size_t i = next; i < ranks.size(); ++i) {
      if (are_alike(next, i)) theirs.push_back(ranks[i]);
    }
    lines += text("\n  ", rank_list(sorted_ranks(theirs)), ": ", values[next]);
  }
  if (sets > most_described) lines += text("\n  and ", sets - most_described, " more that differ");
  return lines;
}

}  // namespace lockstep::detail
