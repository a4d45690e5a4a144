// Deltas. A bucket is compared with its last version as 16-bit words, whatever its dtypes. A change
// holds a word's place and its new value, so applying it twice does no harm.
#pragma once

#include <cstdint>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

// They alias the elements of any dtype.
using bucket_word [[gnu::may_alias]] = std::uint16_t;
using bucket_quad [[gnu::may_alias]] = std::uint64_t;

/// The index's low half, its high half and the new word.
inline constexpr std::int64_t change_bytes = 3 * sizeof(bucket_word);

/// For each group of four words: lists those that differ, and brings `base` up to date.
struct find_changes_body {
  const bucket_quad* fresh;
  bucket_quad* base;
  bucket_word* changes;
  std::uint32_t* count;  ///< Once it is past `most`, the list is of no use.
  std::uint32_t most;

  LOCKSTEP_FORMULA void operator()(std::int64_t at) const noexcept {
    const std::uint64_t words = fresh[at];
    const std::uint64_t differing = words ^ base[at];
    if (differing == 0) return;
    base[at] = words;
    for (int i = 0; i < 4; ++i) {
      if (static_cast<std::uint16_t>(differing >> 16 * i) == 0) continue;
#if defined(__CUDA_ARCH__)
      const std::uint32_t place =
          *static_cast<volatile std::uint32_t*>(count) > most ? most : atomicAdd(count, 1U);
#else
      const std::uint32_t place = (*count)++;
#endif
      if (place >= most) return;
      bucket_word* const change = changes + 3 * std::int64_t{place};
      change[0] = static_cast<std::uint16_t>(4 * at + i);
      change[1] = static_cast<std::uint16_t>((4 * at + i) >> 16);
      change[2] = static_cast<std::uint16_t>(words >> 16 * i);
    }
  }
};

/// For each change. One outside the bucket is skipped, and the digest then differs.
struct apply_changes_body {
  const bucket_word* changes;
  bucket_word* bucket;
  std::int64_t words;

  LOCKSTEP_FORMULA void operator()(std::int64_t at) const noexcept {
    const std::int64_t index = changes[3 * at] | std::int64_t{changes[3 * at + 1]} << 16;
    if (index < words) bucket[index] = changes[3 * at + 2];
  }
};

}  // namespace lockstep::detail
