// The mean and variance of masked values over all ranks.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/reduce/detail/global_accumulator.hpp"
#include "lockstep/tensor/detail/row_checker.hpp"

namespace lockstep {

/// All are 0 over no values. A live NaN or infinity makes the mean and variances non-finite.
struct moments {
  std::int64_t count = 0;
  double mean = 0;
  double variance = 0;           ///< Divided by N.
  double unbiased_variance = 0;  ///< Divided by N - 1; 0 for one value.
};

template <class Space = host>
struct masked_moments_args {
  item_input<Space> values;  ///< One for each token, or one for each row.
  item_mask_input<Space> mask;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

namespace detail {

LOCKSTEP_PORTABLE inline moments moments_from(std::int64_t count, double mean,
                                              double squared_deviations) noexcept {
  if (squared_deviations < 0) squared_deviations = 0;
  return {count, mean, mean_of(squared_deviations, count),
          count > 1 ? mean_of(squared_deviations, count - 1) : 0};
}

/// A row's values as sums of their distances from a nearby pivot, which keep their digits however
/// large the mean is.
struct shifted_sums {
  std::int64_t count;
  double pivot;
  double sum;
  double squares;

  [[nodiscard]] LOCKSTEP_PORTABLE double mean() const noexcept {
    return pivot + sum / static_cast<double>(count);
  }

  [[nodiscard]] LOCKSTEP_PORTABLE moments own_moments() const noexcept {
    return moments_from(count, mean(), squares - sum * sum / static_cast<double>(count));
  }

  /// Whether the pivot lies so far from the mean that the variance has lost digits.
  [[nodiscard]] LOCKSTEP_PORTABLE bool is_off_centre() const noexcept {
    return sum * sum > 0.8 * static_cast<double>(count) * squares;
  }
};

/// The sums of x and x^2. They are exact, so the textbook formula for the variance is safe.
struct power_sums {
  exact_sum first;
  exact_sum second;

  LOCKSTEP_PORTABLE void add(const shifted_sums& row) noexcept {
    const auto count = static_cast<double>(row.count);
    first.add_product(count, row.pivot);
    first.add(row.sum);
    second.add_product(count, row.pivot * row.pivot);  // A float's square fits a double.
    second.add_product(2 * row.pivot, row.sum);
    second.add(row.squares);
  }

  [[nodiscard]] moments over(std::int64_t count) const noexcept {
    return power_sums(*this).use_up(count);
  }

  /// The same in place, since a kernel has no room for a copy.
  [[nodiscard]] LOCKSTEP_PORTABLE moments use_up(std::int64_t count) noexcept {
    if (count == 0) return {};
    const auto n = static_cast<double>(count);
    const double mean = first.value() / n;
    first.add_product(-n, mean);
    const double drift = first.value();  // The sum of x - mean, which only rounding keeps from 0.
    // The sum of (x - mean)^2 is second - n * mean^2 - 2 * mean * drift.
    second.add_product(-n, mean * mean);
    second.add_product(-n, std::fma(mean, mean, -(mean * mean)));
    second.add_product(-2 * mean, drift);
    return moments_from(count, mean, second.value() - drift * drift / n);
  }
};

struct moments_accumulator {
  struct {
    power_sums values;
    std::int64_t count = 0;
  } sums;
};

/// Adds a distance from a pivot to slot `first`, and its square to the next.
template <class Token, class V>
LOCKSTEP_FORMULA void add_shifted(const Token& token, int first, const V& distance) noexcept {
  token.add(first, distance);
  token.add(first + 1, distance * distance);
}

struct shifted_sums_formula : token_formula {
  static constexpr int sums = 2;
  float pivot;
  float scale;  ///< A power of two.

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    add_shifted(token, 0, fma(token.read(0), scale, -pivot * scale));
  }
};

/// The sums of a row's first input.
template <class Row>
LOCKSTEP_PORTABLE shifted_sums shifted_sums_of(const Row& row) noexcept {
  const auto scaled = [&](float pivot, double scale) {
    const auto totals = row.map(shifted_sums_formula{{}, pivot, static_cast<float>(scale)});
    return shifted_sums{row.live(), pivot, totals.sum[0] / scale, totals.sum[1] / (scale * scale)};
  };
  // The squares are floats, so a spread near either end of float's range is scaled toward 1.
  const auto around = [&](float pivot) {
    const shifted_sums plain = scaled(pivot, 1);
    if (std::isinf(plain.squares)) return scaled(pivot, 0x1p-70);
    return plain.squares < 1e-24 && std::abs(pivot) < 1e-4F ? scaled(pivot, 0x1p80) : plain;
  };
  const shifted_sums first_try = around(row.input(0, 0));
  return first_try.is_off_centre() ? around(static_cast<float>(first_try.mean())) : first_try;
}

struct moments_program {
  using accumulator = moments_accumulator;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& all) const noexcept {
    const shifted_sums own = shifted_sums_of(row);
    if (!row.is_leader()) return;
    all.sums.values.add(own);
    all.sums.count += row.live();
  }
};

inline namespace LOCKSTEP_BUILD {

/// The sums of a job's first input over all ranks, in one exchange. It keeps the rows' spans.
template <class Engine>
stored_accumulator<moments_accumulator> global_sums(const collective_call& coll, Engine& engine,
                                                    const row_params& params) {
  stored_accumulator<moments_accumulator> accumulator(coll.call(), engine);
  for_each_row(coll.call(), engine,
               {params.rows, params.mask, {params.inputs[0]}, {}, span_memo::keep},
               moments_program{}, accumulator.target());
  all_reduce_kept(coll, engine, accumulator);
  return accumulator;
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// The count, mean and variance of `values` where `mask` is nonzero, over all ranks.
///
///   values, mask (batch, seq) or (batch) -> moments
///
/// One collective. The ranks may have any numbers of rows, or none. The result has the same bits
/// however the rows are ordered, padded, or split over ranks and threads. It waits for a device.
template <executor Exec>
[[nodiscard]] moments masked_moments(Exec& exec, communicator& comm,
                                     const masked_moments_args<detail::space_of<Exec>>& args,
                                     call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"masked_moments", site}, comm, [&](const collective_call& coll) {
    row_checker check(coll.call(), engine_of(exec).probe());
    const token_array values = check.take("values", args.values);
    const row_params params{check.rows(), check.take("mask", args.mask), {values}};
    coll.begin(call_terms{.label = args.label});
    const auto accumulator = global_sums(coll, engine_of(exec), params);
    exec.synchronize(site);
    const auto sums = accumulator.read(coll.call()).sums;
    return sums.values.over(sums.count);
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
