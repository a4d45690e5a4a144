// The mathematics of advantages within groups, on any executor.
#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/tensor/detail/rows.hpp"

namespace lockstep {

/// What a score is compared with.
enum class group_baseline : bool {
  mean,           ///< Its group's mean: GRPO, Dr. GRPO.
  leave_one_out,  ///< The mean of the others in its group: RLOO.
};

/// Whose unbiased standard deviation, plus `eps`, divides the difference.
enum class group_scale : std::uint8_t { group, batch, none };

namespace detail {

struct scored_row {
  std::int64_t group;
  double score;
};

/// The moments of some scores, from three passes whose sums are integers, so that no order of the
/// rows changes a bit. The unit is as fine as 61 bits allow. A NaN is passed over.
struct group_sums {
  std::int64_t count = 0;
  double low = infinity;
  double high = -infinity;
  std::int64_t sum = 0;      ///< Of the distances from `low`.
  std::int64_t squares = 0;  ///< Of those from the mean.
  double scale = 0;          ///< Units in a distance of 1.
  double square_scale = 0;
  double offset = 0;  ///< The mean less `low`.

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

  /// Takes in what `other` has added in this pass.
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
  std::int64_t first;  ///< This rank's, among them.
  std::int64_t count;
  group_baseline baseline;
  group_scale scale;
  double eps;
  bool keeps_lone_scores;
  token_array advantages;
  token_array flat;

  /// `batch` matters only if it gives the scale.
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
    flat.set_whole(whole_row(row), 0, group.is_flat() ? 1 : 0);
  }
};

/// Writes this rank's records.
struct list_scores {
  scored_row* own;
  token_array scores;
  token_array groups;
  std::int64_t first;
  std::int64_t group_size;  ///< Without `groups`.

  LOCKSTEP_FORMULA void operator()(std::int64_t row) const noexcept {
    own[row] = {groups.present ? groups.index_at(whole_row(row), 0) : (first + row) / group_size,
                scores.real_at(whole_row(row), 0)};
  }
};

}  // namespace detail
}  // namespace lockstep
