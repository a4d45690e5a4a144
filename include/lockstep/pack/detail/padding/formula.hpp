// The loop bodies that count live tokens and copy them between padded and packed rows, for any
// executor.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/exec/detail/skeletons/loops.hpp"
#include "lockstep/tensor/detail/rows.hpp"

namespace lockstep::detail {

/// The body of a `for_each_counted` that writes each row's number of live tokens.
struct length_params {
  token_array mask;
  std::int64_t* lengths;

  [[nodiscard]] LOCKSTEP_FORMULA bool counts(const row_span& row,
                                             std::int64_t column) const noexcept {
    return mask.is_live(row, column);
  }
  LOCKSTEP_FORMULA void visit(const row_span& /*row*/, std::int64_t /*column*/, bool /*live*/,
                              std::int64_t /*seen*/) const noexcept {}
  LOCKSTEP_FORMULA void finish(const row_span& row, std::int64_t seen) const noexcept {
    lengths[row.index] = seen;
  }
};

/// Writes the prefix sums of the lengths as `cu_seqlens`. One thread runs it.
struct write_offsets {
  const std::int64_t* lengths;
  std::int64_t rows;
  token_array offsets;

  LOCKSTEP_FORMULA void operator()(std::int64_t /*only*/) const noexcept {
    std::int64_t total = 0;
    for (std::int64_t row = 0; row <= rows; total += row < rows ? lengths[row] : 0, ++row) {
      offsets.set_integer(whole_row(row), 0, total);
    }
  }
};

/// Each packed row must be as long as the mask says, or without one must fit a padded row.
struct packed_length_test {
  row_layout packed;
  const std::int64_t* lengths;
  std::int64_t room;  ///< A padded row's length, or negative where a mask gives the lengths.

  LOCKSTEP_FORMULA check_result operator()(std::int64_t row) const noexcept {
    const std::int64_t length = packed[row].length;
    if (room >= 0) return {length > room, {row, 1, length, room}};
    return {length != lengths[row], {row, 0, length, lengths[row]}};
  }
  [[noreturn]] static void refuse(const call_info& call, const fault_details& facts) {
    const bool lacks_room = facts.column != 0;
    call.refuse_shape(text("packed row ", facts.row), text(facts.value, " tokens long"),
                      lacks_room ? "a padded row holds" : "the mask has", text(facts.bound),
                      lacks_room ? "give longer padded rows"
                                 : "get cu_seqlens from row_offsets with the same mask");
  }
};

/// The body of a `for_each_counted` that copies the tokens.
struct padding_params {
  row_layout packed_rows;
  token_array padded;
  token_array packed;
  token_array mask;
  direction way;
  bool pads_left = false;      ///< Used only without a mask.
  std::uint64_t pad_bits = 0;  ///< Of a complex number, the real part. The other is 0.

  /// Without a mask, a packed row's tokens lie at one end.
  [[nodiscard]] LOCKSTEP_FORMULA bool counts(const row_span& row,
                                             std::int64_t column) const noexcept {
    if (mask.present) return mask.is_live(row, column);
    return (pads_left ? row.length - 1 - column : column) < packed_rows[row.index].length;
  }

  /// On a device a packed row may turn out to have another length. Its missing tokens
  /// count as padding.
  LOCKSTEP_FORMULA void visit(const row_span& row, std::int64_t column, bool live,
                              std::int64_t seen) const noexcept {
    const row_span own = packed_rows[row.index];
    const bool moves = live && seen <= own.length;
    if (way == direction::to_flat) {
      if (moves)
        copy(packed.at(own, seen - 1), packed.inner_stride, padded.at(row, column),
             padded.inner_stride);
    } else if (moves) {
      copy(padded.at(row, column), padded.inner_stride, packed.at(own, seen - 1),
           packed.inner_stride);
    } else {
      copy(padded.at(row, column), padded.inner_stride, nullptr, 0);
    }
  }

  LOCKSTEP_FORMULA void finish(const row_span& row, std::int64_t seen) const noexcept {
    const row_span own = packed_rows[row.index];
    for (; way == direction::to_flat && seen < own.length; ++seen)
      copy(packed.at(own, seen), packed.inner_stride, nullptr, 0);
  }

  /// Copies one token's elements, or writes the padding value if `from` is null.
  LOCKSTEP_FORMULA void copy(std::byte* to, std::int64_t to_stride, const std::byte* from,
                             std::int64_t from_stride) const noexcept {
    const auto copy_words = [&]<class Word>(Word pad) {
      const int parts = is_complex(padded.type) ? 2 : 1;
      for (int part = 0; part < parts; ++part, pad = 0) {
        for (std::int64_t at = 0; at < padded.inner; ++at) {
          reinterpret_cast<Word*>(to)[at * to_stride * parts + part] =
              from == nullptr
                  ? pad
                  : reinterpret_cast<const Word*>(from)[at * from_stride * parts + part];
        }
      }
    };
    const std::int64_t size = size_of(part_type(padded.type));
    if (size == 1) return copy_words(static_cast<std::uint8_t>(pad_bits));
    if (size == 2) return copy_words(static_cast<std::uint16_t>(pad_bits));
    return size == 4 ? copy_words(static_cast<std::uint32_t>(pad_bits)) : copy_words(pad_bits);
  }
};

// These two serve any engine. cpu.hpp has faster overloads.

template <class Engine>
void measure_rows(const call_info& call, Engine& engine, const row_layout& rows,
                  const length_params& params) {
  for_each_counted(call, engine, rows, params);
}

template <class Engine>
void copy_tokens(const call_info& call, Engine& engine, const row_layout& rows,
                 const padding_params& params) {
  for_each_counted(call, engine, rows, params);
}

}  // namespace lockstep::detail
