// The skeleton of per-token math, as every executor offers it: map over rows, then reduce.
//
// A *row program* is a function object `(Row& row, Tally& tally)`. It is called once for each row
// that has a live token, and adds the row's sums to a tally (core/tally.hpp). A row offers:
//
//   row.place()                      its `row_span`
//   row.span(), row.live()           the part from its first live token to its last; how many are
//   live row.input(k, i)                  input k at place i of that part row.map(formula) runs a
//   formula on every live token, and returns its `row_totals` row.add_to_output(k, column, x)  adds
//   to one element of an output, after every map
//
// A *formula* is a `token_formula` that is called with a token, and computes on the lanes
// `typename Token::lanes`. A token offers:
//
//   token.read(k)   token.write(k, x)
//   token.add(k, x)   token.count(k, condition)   token.range(k, x)
//
// Outputs are 0 at masked positions. An output may be an input's memory, so a formula reads all
// that it needs before it writes, and no later map reads an input again.
#pragma once

#include <array>
#include <cstdint>

#include "lockstep/tensor/rows.hpp"

namespace lockstep::detail {

/// A row from its first live token to its last. Lanes count from `first`, so padding on either side
/// cannot change the order of a sum.
struct live_span {
  std::int64_t first = 0;
  std::int64_t length = 0;
  std::int64_t live = 0;  ///< Fewer than `length` if the row has holes.
};

struct row_job {
  static constexpr int most_inputs = 4;
  static constexpr int most_outputs = 2;

  row_layout rows;
  token_array mask = {};
  std::array<token_array, most_inputs> inputs = {};
  std::array<token_array, most_outputs> outputs = {};
  /// Each row's span from an earlier pass, which spares reading the mask of a row with no holes.
  const live_span* known_spans = nullptr;
};

/// The base of a formula. One that gathers something declares its own number of slots for it.
struct token_formula {
  static constexpr int sums = 0;
  static constexpr int counts = 0;
  static constexpr int ranges = 0;
};

template <class Formula>
struct row_totals {
  double sum[Formula::sums + 1] = {};  // One spare, since an array cannot be empty.
  std::int64_t count[Formula::counts + 1] = {};
  float low[Formula::ranges + 1] = {};
  float high[Formula::ranges + 1] = {};
};

/// For a row program that gathers nothing.
struct no_tally {
  std::int64_t sums = 0;
};

/// Writes one number at every live token.
struct constant_formula : token_formula {
  float value;

  template <class Token>
  LOCKSTEP_INLINE void operator()(const Token& token) const noexcept {
    token.write(0, value);
  }
};

/// Where any argument is NaN or infinite.
template <class V, class... More>
LOCKSTEP_INLINE auto any_non_finite(const V& first, const More&... more) noexcept {
  V zero_or_nan = first * 0.0F;
  ((zero_or_nan = fma(more, 0.0F, zero_or_nan)), ...);
  return zero_or_nan != 0.0F;
}

}  // namespace lockstep::detail
