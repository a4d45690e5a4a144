// The mathematics of whitening: an affine map that is computed from the moments.
#pragma once

#include <cmath>

#include "lockstep/exec/detail/math/split_factor.hpp"
#include "lockstep/exec/detail/skeletons/rows.hpp"
#include "lockstep/reduce/detail/moments/formula.hpp"
#include "lockstep/rl/detail/context/formula.hpp"

namespace lockstep::detail {

struct whiten_formula : token_formula {
  float power_of_two;  ///< Applied first, so that no distance from the mean overflows.
  float minus_centre;
  float scale;
  float shift;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.write(0, fma(fma(token.read(0), power_of_two, minus_centre), scale, shift));
  }
};

struct whiten_settings {
  double eps;
  double variance_floor;
  bool unbiased;
  bool keep_mean;

  /// The affine map that whitens values with these moments.
  LOCKSTEP_PORTABLE whiten_formula operator()(const moments& of) const noexcept {
    const double spread =
        greater(unbiased ? of.unbiased_variance : of.variance, variance_floor) + eps;
    const double scale = spread == 0 ? 0 : 1 / std::sqrt(spread);
    // A large mean has more digits than a float holds, so the remainder goes into the shift.
    const auto centre = static_cast<float>(of.mean);
    const double shift =
        (static_cast<double>(centre) - of.mean) * scale + (keep_mean ? of.mean : 0);
    // Values that are all equal may be of any size, and give 0 at any finite scale.
    const double power = of.variance == 0 ? 1 : power_of_two_in(scale);
    return {{},
            static_cast<float>(power),
            -centre * static_cast<float>(power),
            static_cast<float>(lesser(scale / power, double{largest_float})),
            static_cast<float>(shift)};
  }

  LOCKSTEP_PORTABLE whiten_formula operator()(moments_accumulator& all) const noexcept {
    return (*this)(all.sums.values.moments_in_place(all.sums.count));
  }
};

struct whiten_rows_program {
  using accumulator = no_accumulator;
  static constexpr bool streams_from_maps = true;
  whiten_settings settings;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    moments of = shifted_sums_of(row).row_moments();
    if (row.pieces().is_cut()) {
      // The mean comes first, so that the variance keeps its digits under a large one.
      const auto count = static_cast<double>(of.count);
      piece_sums whole;
      if (!add_up(row, 0, whole, [&] { return piece_sums{of.mean * count}; })) return;
      const std::int64_t live = whole_of(row).live;
      const double mean = mean_of(whole.first, live);
      const double squares = (of.variance + (of.mean - mean) * (of.mean - mean)) * count;
      if (!add_up(row, 1, whole, [&] { return piece_sums{squares}; })) return;
      of = moments_from(live, mean, whole.first);
    }
    row.map(settings(of));
  }
};

struct whiten_global_program {
  using accumulator = no_accumulator;
  static constexpr bool streams_from_maps = true;
  const whiten_formula* formula;  ///< In the engine's memory.

  template <class Row>
  LOCKSTEP_FORMULA whiten_formula formula_for(const Row& /*row*/) const noexcept {
    return *formula;
  }

  template <class Row>
  LOCKSTEP_FORMULA static void finish(const Row& /*row*/, const whiten_formula& /*formula*/,
                                      const row_totals<whiten_formula>& /*totals*/,
                                      accumulator& /*sums*/) noexcept {}

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    row.map(formula_for(row));
  }
};

}  // namespace lockstep::detail
