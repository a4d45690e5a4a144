// Reading the rows of a mask, of any type, into spans and bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/exec/detail/cpu/map.hpp"
#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// A row, and what its mask says.
struct masked_row {
  row_span place;
  /// Room for the row's bits and one word more. If the span has holes, bit i tells whether token
  /// `span.first + i` is live, and the rest of the last word is clear.
  std::uint64_t* words;
  live_span span;
};

/// The bits of up to 64 tokens from `at` on, for strided masks and the last few tokens of a row.
LOCKSTEP_LAZY
[[gnu::noinline]] std::uint64_t read_each_bit(const token_array& mask, const row_span& row,
                                              std::int64_t at) noexcept {
  std::uint64_t word = 0;
  for (std::int64_t i = std::min(at + 64, row.length); i-- > at;)
    word = word << 1 | std::uint64_t{mask.is_live(row, i)};
  return word;
}

/// No branch depends on where a row's right padding starts, since it could not be predicted.
struct mask_kernel {
  template <class V>
  static LOCKSTEP_INLINE void run(const token_array& mask, masked_row* rows, std::int64_t count,
                                  std::int64_t lookahead) {
    const std::int64_t size = size_of(mask.type);
    const std::int64_t dense_size = mask.token_step == size ? size : 0;
    const std::uint32_t significant = mask.type == dtype::f32 ? float_magnitude_bits : UINT32_MAX;
    for (masked_row* row = rows; row != rows + count; ++row) {
      const std::int64_t length = row->place.length;
      const std::byte* const from = mask.at(row->place, 0);
      std::uint64_t* const words = row->words;
      std::int64_t filled = 0;
      std::int64_t high = 0;  // The last word that is not 0.
      std::int64_t live = 0;
      const auto append = [&](std::uint64_t word) LOCKSTEP_INLINE_LAMBDA {
        live += std::popcount(word);
        high = word != 0 ? filled : high;
        words[filled++] = word;
      };
      const auto read_dense = [&]<int Bytes>() LOCKSTEP_INLINE_LAMBDA {
        const auto sixteen = [&](std::int64_t at) LOCKSTEP_INLINE_LAMBDA -> std::uint64_t {
          return V::template nonzero<Bytes>(from + at * Bytes, significant);
        };
        std::int64_t at = 0;
        for (; at + 64 <= length; at += 64) {
          const std::byte* const bytes = from + at * Bytes;
          if (V::is_tuned && lookahead != 0) {
            unrolled<Bytes>([&](int line) LOCKSTEP_INLINE_LAMBDA {
              prefetch<1>(bytes + line * cache_line, lookahead);
            });
          }
          if constexpr (Bytes == 4) {
            append(V::nonzero_word(bytes, significant));
          } else {
            append(sixteen(at) | sixteen(at + 16) << 16 | sixteen(at + 32) << 32 |
                   sixteen(at + 48) << 48);
          }
        }
        if (at == length || length < lane_count) return;
        // The last sixteen may overlap those before them.
        std::uint64_t word = sixteen(length - lane_count) << 48 >> (at + 64 - length);
        for (; at + lane_count < length; at += lane_count) word |= sixteen(at) << at % 64;
        append(word);
      };
      if (dense_size == 4) read_dense.template operator()<4>();
      if (dense_size == 1) read_dense.template operator()<1>();
      if (dense_size == 8) read_dense.template operator()<8>();
      for (std::int64_t at = filled * 64; at < length; at += 64)
        append(read_each_bit(mask, row->place, at));
      if (live == 0) {
        row->span = {};
        continue;
      }
      std::int64_t low = 0;
      while (words[low] == 0) ++low;
      const int skipped = std::countr_zero(words[low]);
      const std::int64_t first = low * 64 + skipped;
      const std::int64_t end = high * 64 + 64 - std::countl_zero(words[high]);
      row->span = {first, end - first, live};
      if (live == end - first || first == 0) continue;
      words[filled] = 0;
      for (std::int64_t i = low; i <= high; ++i)
        words[i - low] = words[i] >> skipped | (words[i + 1] << 1) << (63 - skipped);
    }
  }
};

/// Finds the spans of `count` rows, and prefetches the mask `lookahead` bytes later.
LOCKSTEP_LAZY
void read_masks(simd_level level, const row_params& params, masked_row* rows, std::int64_t count,
                std::int64_t lookahead = 0) noexcept {
  const live_span* const saved = params.saved_spans;
  if (saved == nullptr && params.mask.present)
    return run_kernel<mask_kernel>(level, params.mask, rows, count, lookahead);
  for (masked_row* row = rows; row != rows + count; ++row) {
    row->span = saved != nullptr ? saved[row->place.index]
                                 : live_span{0, row->place.length, row->place.length};
    if (row->span.live < row->span.length)
      run_kernel<mask_kernel>(level, params.mask, row, std::int64_t{1}, std::int64_t{0});
  }
}

/// One row's span. It sets `words` as in a `masked_row`, even if there are no holes.
LOCKSTEP_LAZY
live_span read_mask(simd_level level, const row_params& params, const row_span& place,
                    std::uint64_t* words) noexcept {
  masked_row row{place, words, {}};
  read_masks(level, params, &row, 1);
  if (row.span.live < row.span.length) return row.span;
  std::fill_n(words, row.span.length / 64, UINT64_MAX);
  words[row.span.length / 64] = (std::uint64_t{1} << row.span.length % 64) - 1;
  return row.span;
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
