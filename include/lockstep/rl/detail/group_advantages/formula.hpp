// The mathematics of advantages within groups, on any executor.
#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/rl/detail/rollouts/formula.hpp"
#include "lockstep/rl/group_baseline.hpp"
#include "lockstep/tensor/detail/rows.hpp"

namespace lockstep::detail {

struct scored_row {
  std::int64_t group;
  double score;
};

/// The moments of some scores, from three passes: range, sum, and squared deviations. The sums are
/// in 61-bit fixed point, so that the order of the rows cannot change a bit. NaN is skipped.
struct group_sums {
  std::int64_t count = 0;
  double low = infinity;
  double high = -infinity;
  std::int64_t sum = 0;      ///< Of the distances from `low`.
  std::int64_t squares = 0;  ///< Of the squared distances from the mean.
  double scale = 0;          ///< The fixed-point units in a distance of 1.
  double square_scale = 0;
  double offset = 0;  ///< The mean minus `low`.

  static constexpr int passes = 3;

  LOCKSTEP_FORMULA void add(int pass, double score) noexcept {
    if (std::isnan(score) || (pass > 0 && scale == 0)) return;
    if (pass == 0) {
      count += 1;
      low = lesser(low, score);
      high = greater(high, score);
    } else if (pass == 1) {
      sum += static_cast<std::int64_t>((score - low) * scale);
    } else {
      squares += static_cast<std::int64_t>(deviation(score) * deviation(score) * square_scale);
    }
  }

  /// Merges what `other` has added in this pass.
  LOCKSTEP_FORMULA void merge(int pass, const group_sums& other) noexcept {
    if (pass > 0) return pass == 1 ? void(sum += other.sum) : void(squares += other.squares);
    count += other.count;
    low = lesser(low, other.low);
    high = greater(high, other.high);
  }

  LOCKSTEP_FORMULA void finish(int pass) noexcept {
    const auto n = static_cast<double>(count);
    const double range = high - low;
    if (pass == 0 && count > 0 && !std::isfinite(range)) {
      offset = not_a_number;
    } else if (pass == 0 && range > 0) {
      scale = std::ldexp(1.0, 60 - std::ilogb(n * range));
      square_scale = std::ldexp(1.0, 60 - std::ilogb(n * range * range));
    } else if (pass == 1 && scale != 0) {
      offset = static_cast<double>(sum) / scale / n;
    }
  }

  [[nodiscard]] LOCKSTEP_FORMULA bool is_flat() const noexcept { return scale == 0 && offset == 0; }
  [[nodiscard]] LOCKSTEP_FORMULA double deviation(double score) const noexcept {
    return score - low - offset;
  }
  [[nodiscard]] LOCKSTEP_FORMULA double standard_deviation() const noexcept {
    if (scale == 0) return offset;
    return std::sqrt(static_cast<double>(squares) / square_scale / static_cast<double>(count - 1));
  }
};

struct groups_params {
  const scored_row* all;  ///< Every rank's rows.
  std::int64_t total;
  std::int64_t first;  ///< This rank's first row in `all`.
  std::int64_t count;
  group_baseline baseline;
  group_scale scale;
  double eps;
  bool keeps_lone_scores;
  token_array advantages;
  token_array flat;
  rollout_table rollouts = {};

  /// What a row of `all` adds to the sums. They skip NaN, so that a rollout counts once.
  [[nodiscard]] LOCKSTEP_FORMULA double counted_score(std::int64_t row) const noexcept {
    return rollouts.is_first(row) ? all[row].score : not_a_number;
  }

  /// Writes the outputs of one of this rank's rows. `batch` is read only for `group_scale::batch`.
  LOCKSTEP_FORMULA void write(std::int64_t row, const group_sums& group,
                              const group_sums& batch) const noexcept {
    const double score = all[first + row].score;
    const bool is_kept = keeps_lone_scores && group.count == 1;
    double advantage = is_kept ? score : group.deviation(score);
    if (baseline == group_baseline::leave_one_out && group.count > 1) {
      advantage *= static_cast<double>(group.count) / static_cast<double>(group.count - 1);
    }
    if (scale != group_scale::none && advantage != 0) {
      const double own = group.standard_deviation();
      const double chosen = scale == group_scale::batch ? batch.standard_deviation() : own;
      const double spread = (is_kept ? 1 : chosen) + eps;
      advantage = spread == 0 ? 0 : advantage / spread;
    }
    advantages.set_real(whole_row(row), 0, std::isnan(score) ? 0 : advantage);
    flat.set_integer(whole_row(row), 0, group.is_flat() ? 1 : 0);
  }
};

/// Writes this rank's part of the table that the ranks all-gather.
struct write_scored_row {
  scored_row* own;
  token_array scores;
  token_array groups;
  std::int64_t first;
  std::int64_t group_size;  ///< Used if `groups` is absent.

  LOCKSTEP_FORMULA void operator()(std::int64_t row) const noexcept {
    own[row] = {groups.present ? groups.index_at(whole_row(row), 0) : (first + row) / group_size,
                scores.real_at(whole_row(row), 0)};
  }
};

}  // namespace lockstep::detail
