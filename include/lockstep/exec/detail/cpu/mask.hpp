// Reading one row of a mask, of any type, into bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/exec/detail/cpu/simd/dispatch.hpp"
#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

struct mask_kernel {
  /// Fills whole words from dense elements, and returns how many elements that took.
  template <class V, int Bytes>
  static LOCKSTEP_INLINE std::int64_t read_dense(const std::byte* from, std::int64_t length,
                                                 std::uint32_t significant, std::uint64_t* words) {
    const auto sixteen = [&](std::int64_t at) LOCKSTEP_INLINE_LAMBDA -> std::uint64_t {
      return V::template nonzero<Bytes>(from + at * Bytes, significant);
    };
    std::int64_t at = 0;
    for (; at + 64 <= length; at += 64) {
      *words++ =
          sixteen(at) | sixteen(at + 16) << 16 | sixteen(at + 32) << 32 | sixteen(at + 48) << 48;
    }
    *words = 0;
    for (; at + lane_count <= length; at += lane_count) *words |= sixteen(at) << at % 64;
    return at;
  }

  template <class V>
  static LOCKSTEP_INLINE live_span run(const token_array& mask, const row_span& row,
                                       std::uint64_t* words) {
    const std::int64_t size = size_of(mask.type);
    const std::int64_t count = ceil_div(row.length, 64);
    std::int64_t at = 0;
    if (mask.token_step != size) {
      for (std::int64_t i = 0; i < count; ++i) words[i] = 0;
    } else if (size == 4) {
      const std::uint32_t significant = mask.type == dtype::f32 ? float_magnitude_bits : UINT32_MAX;
      at = read_dense<V, 4>(mask.at(row, 0), row.length, significant, words);
    } else {
      at = size == 1 ? read_dense<V, 1>(mask.at(row, 0), row.length, 0, words)
                     : read_dense<V, 8>(mask.at(row, 0), row.length, 0, words);
    }
    for (; at < row.length; ++at) words[at / 64] |= std::uint64_t{mask.is_live(row, at)} << at % 64;
    words[count] = 0;

    std::int64_t low = 0;
    std::int64_t high = count - 1;
    while (low < count && words[low] == 0) ++low;
    if (low == count) return {};
    while (words[high] == 0) --high;
    const int skipped = std::countr_zero(words[low]);
    live_span span{.first = low * 64 + skipped};
    span.length = high * 64 + 64 - std::countl_zero(words[high]) - span.first;
    for (std::int64_t i = low; i <= high; ++i) span.live += std::popcount(words[i]);
    for (std::int64_t i = low; span.first > 0 && i <= high; ++i)
      words[i - low] = words[i] >> skipped | (words[i + 1] << 1) << (63 - skipped);
    return span;
  }
};

/// Sets bit i of `words` where token `first + i` is live, and clears the rest of the last word.
/// `words` has room for the row's bits and one word more.
LOCKSTEP_LAZY
live_span read_mask(simd_level level, const row_params& params, const row_span& row,
                    std::uint64_t* words) noexcept {
  const bool is_known = params.saved_spans != nullptr;
  const live_span span =
      is_known ? params.saved_spans[row.index] : live_span{0, row.length, row.length};
  const bool must_read = is_known ? span.live < span.length : params.mask.present && row.length > 0;
  if (must_read) return run_kernel<mask_kernel>(level, params.mask, row, words);
  std::fill_n(words, span.length / 64, UINT64_MAX);
  words[span.length / 64] = (std::uint64_t{1} << span.length % 64) - 1;
  return span;
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
