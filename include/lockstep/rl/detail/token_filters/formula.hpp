// The mathematics of the token filters: the mean of weights, stale rows, and a quantile search.
#pragma once

#include <cstdint>

#include "lockstep/core/detail/accumulator.hpp"
#include "lockstep/exec/detail/math/split_factor.hpp"
#include "lockstep/exec/detail/math/threshold_search.hpp"
#include "lockstep/rl/detail/context/formula.hpp"
#include "lockstep/rl/detail/row_sums.hpp"

namespace lockstep::detail {

struct mean_accumulator {
  struct {
    exact_sum sum;
    std::int64_t count = 0;
  } sums;
};

struct mean_program {
  using accumulator = mean_accumulator;
  bool mean_of_rows;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& all) const noexcept {
    const double sum = sum_of_row(row);
    if (!row.is_leader()) return;
    const whole_row_counts whole = whole_of(row);
    all.sums.sum.add(mean_of(sum, mean_of_rows ? whole.live : 1));
    all.sums.count += mean_of_rows ? std::int64_t{whole.ends_here} : row.live();
  }
};

/// Multiplies by two factors, since a float may not hold their product.
struct rescale_formula : token_formula {
  float power_of_two;
  float factor;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.write(0, token.read(0) * power_of_two * factor);
  }
};

struct inverse_mean {
  LOCKSTEP_PORTABLE rescale_formula operator()(const mean_accumulator& all) const noexcept {
    const double mean = mean_of(all.sums.sum.value(), all.sums.count);
    const double inverse = mean == 0 ? 1 : 1 / mean;
    const double power = power_of_two_in(inverse);
    return {{}, static_cast<float>(power), static_cast<float>(inverse / power)};
  }
};

/// A factor times a token's weight, or 0 where input 0 is below `least`.
struct reweigh_formula : token_formula {
  int weights;  ///< The input slot of the weights, or negative for weights of 1.
  float factor = 1;
  float least = static_cast<float>(-infinity);

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const V weight = weights < 0 || factor == 0 ? V(factor) : token.read(weights) * factor;
    token.write(0, select(token.read(0) < least, 0.0F, weight));
  }
};

struct rescale_program {
  using accumulator = no_accumulator;
  static constexpr bool streams_from_maps = true;
  const rescale_formula* formula;  ///< In the engine's memory.

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    row.map(rescale_formula(*formula));
  }
};

struct stale_rows_program {
  using accumulator = no_accumulator;
  token_array advantages;
  int weights;
  double limit;
  int skipped_nan;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    piece_sums whole;
    if (!add_up(row, 0, whole, [&] { return piece_sums{sum_of_differences(row, skipped_nan)}; }))
      return;
    const double drift = mean_of(whole.first, whole_of(row).live);
    const bool is_stale = advantages.real_at(row.place(), 0) < 0 && drift > limit;
    row.map(reweigh_formula{{}, weights, is_stale ? 0.0F : 1.0F});
  }
};

/// How many live values lie in each bin of a `threshold_search`.
struct bin_counts {
  std::int64_t sums[threshold_search::most_bins] = {};
};

}  // namespace lockstep::detail
