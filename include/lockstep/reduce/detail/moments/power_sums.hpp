// The exact sums from which a mean and a variance follow. Public statistics types hold them, so
// this header includes no kernel.
#pragma once

#include <cstdint>

#include "lockstep/core/detail/accumulator.hpp"
#include "lockstep/core/detail/exact_sum.hpp"
#include "lockstep/reduce/moments_result.hpp"

namespace lockstep::detail {

/// `squared_deviations` is the sum of (x - mean)^2.
LOCKSTEP_PORTABLE inline moments moments_from(std::int64_t count, double mean,
                                              double squared_deviations) noexcept {
  if (squared_deviations < 0) squared_deviations = 0;
  return {count, mean, mean_of(squared_deviations, count),
          count > 1 ? mean_of(squared_deviations, count - 1) : 0};
}

/// A row's values as sums of their distances from a nearby pivot. The distances keep their
/// precision however large the mean is.
struct shifted_sums {
  std::int64_t count;
  double pivot;
  double sum;
  double squares;

  [[nodiscard]] LOCKSTEP_PORTABLE double mean() const noexcept {
    return pivot + sum / static_cast<double>(count);
  }

  [[nodiscard]] LOCKSTEP_PORTABLE moments row_moments() const noexcept {
    return moments_from(count, mean(), squares - sum * sum / static_cast<double>(count));
  }

  /// Whether the pivot lies so far from the mean that the variance has lost digits.
  [[nodiscard]] LOCKSTEP_PORTABLE bool pivot_is_far() const noexcept {
    return sum * sum > 0.8 * static_cast<double>(count) * squares;
  }
};

/// The sums of x and x^2. They are exact, so the textbook formula for the variance is safe.
struct power_sums {
  exact_sum first;
  exact_sum second;

  LOCKSTEP_PORTABLE void add(const shifted_sums& row) noexcept {
    const auto count = static_cast<double>(row.count);
    // Unless the pivot is large for the spread, a double holds each sum with digits to spare.
    if (compiling_for_host && count * row.pivot * row.pivot <= 1024 * row.squares) {
      const double sum = count * row.pivot + row.sum;  // The product is exact.
      first.add(sum);
      return second.add(__builtin_fma(row.pivot, sum + row.sum, row.squares));
    }
    first.add_product(count, row.pivot);
    first.add(row.sum);
    second.add_product(count, row.pivot * row.pivot);  // A float's square fits a double.
    second.add_product(2 * row.pivot, row.sum);
    second.add(row.squares);
  }

  /// The moments, if the sums hold `count` values.
  [[nodiscard]] moments over(std::int64_t count) const noexcept {
    return power_sums(*this).moments_in_place(count);
  }

  /// `over` that overwrites the sums, since a kernel has no stack space for a copy.
  [[nodiscard]] LOCKSTEP_PORTABLE moments moments_in_place(std::int64_t count) noexcept {
    if (count == 0) return {};
    const auto n = static_cast<double>(count);
    const double mean = first.value() / n;
    first.add_product(-n, mean);
    const double drift = first.value();  // The sum of x - mean, which only rounding keeps from 0.
    // The sum of (x - mean)^2 is second - n * mean^2 - 2 * mean * drift.
    second.add_product(-n, mean * mean);
    second.add_product(-n, __builtin_fma(mean, mean, -(mean * mean)));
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

}  // namespace lockstep::detail
