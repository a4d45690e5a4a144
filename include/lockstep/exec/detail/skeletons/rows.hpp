// The skeleton of per-token math, as every executor offers it: map over rows, then reduce.
//
// A *row program* is a portable function object `(Row& row, accumulator& sums)`, whose member type
// `accumulator` is what it gathers (core/detail/accumulator.hpp). It is called for each row that
// has a live token. On a GPU all the threads of a block call it together, and only the leader may
// touch the accumulator.
//
//   row.place()                  its `row_span`
//   row.span(), row.live()       the part from its first live token to its last; how many are live
//   row.input(k, i)              input k at place i of that part
//   row.map(formula)             runs a formula on every live token, and returns its `row_totals`
//   row.add_to_output(k, at, x)  adds to one column of an output, after every map
//   row.pieces()                 whether it is a piece of a longer row (pieces.hpp)
//   row.is_leader()              true on one thread of those that run the program
//
// A *formula* is a `token_formula` that is called with a token, and computes on the lanes
// `typename Token::lanes`. A token offers:
//
//   token.read(k)   token.write(k, x)
//   token.add(k, x)   token.count(k, condition)   token.range(k, x)
//   token.flag(condition)        counts the tokens that are not finite, and finds the first
//
// Outputs are 0 at masked positions. An output may be an input's or the mask's memory, so a formula
// reads all that it needs before it writes, and only a row's last map writes.
//
// Some optional members change only the speed on the CPU:
//
//   formula.is_lean()            true for options under which it gathers only sum 0 and flags. Such
//                                a formula gets more code: unrolled loops, and one for these
//                                options
//   Program::streams_from_maps   true if only maps touch its outputs, and they spill few registers.
//                                Large outputs then go past the caches without a buffer between
//   program.formula_for(row)     the formula of its first map. Such a program also has
//                                `finish(row, formula, totals, sums)`, which is all that follows
//                                that map. The CPU calls these two in place of the program, and
//                                runs the maps of several rows together. With `streams_from_maps`,
//                                that map must be the one that writes
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/skeletons/pieces.hpp"
#include "lockstep/tensor/detail/rows.hpp"

namespace lockstep::detail {

/// The operands of a row program.
struct row_params {
  static constexpr int max_inputs = 6;
  static constexpr int max_outputs = 4;

  row_layout rows;
  token_array mask = {};
  fixed_array<token_array, max_inputs> inputs = {};
  fixed_array<token_array, max_outputs> outputs = {};
  /// A first pass on the CPU can save each row's span. A second, which is given them, then need not
  /// read the mask of a row with no holes.
  live_span* spans_to_save = nullptr;
  const live_span* saved_spans = nullptr;
  row_pieces pieces = {};
};

/// The base of a formula. One that gathers something declares its own number of slots for it.
struct token_formula {
  static constexpr int sums = 0;
  static constexpr int counts = 0;
  static constexpr int ranges = 0;
  static constexpr bool flags = false;
};

struct flagged_tokens {
  std::int64_t count = 0;
  std::int64_t first = INT64_MAX;  ///< From the span's start.
};

/// What a formula gathered over one row.
template <class Formula>
struct row_totals {
  double sum[Formula::sums + 1] = {};  // One spare, since an array cannot be empty.
  std::int64_t count[Formula::counts + 1] = {};
  float low[Formula::ranges + 1] = {};
  float high[Formula::ranges + 1] = {};
  flagged_tokens flagged;
};

/// For a row program that gathers nothing.
struct no_accumulator {
  std::int64_t sums = 0;
};

template <class Program>
concept streams_from_maps = Program::streams_from_maps;

/// The row program that is one map.
template <class Formula>
struct map_program {
  using accumulator = no_accumulator;
  static constexpr bool streams_from_maps = true;
  Formula formula;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    row.map(formula);
  }
};

/// Writes one number at every live token.
struct constant_formula : token_formula {
  float value;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.write(0, value);
  }
};

/// True in the lanes where any argument is NaN or infinite.
template <class V, class... More>
LOCKSTEP_FORMULA auto any_non_finite(const V& first, const More&... more) noexcept {
  V zero_or_nan = first * 0.0F;
  ((zero_or_nan = fma(more, 0.0F, zero_or_nan)), ...);
  return zero_or_nan != 0.0F;
}

}  // namespace lockstep::detail
