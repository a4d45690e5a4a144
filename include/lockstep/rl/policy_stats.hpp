// What the policy loss logs.
#pragma once

#include <cstdint>
#include <string_view>

#include "lockstep/rl/stats.hpp"

namespace lockstep {

/// All but the loss are over live tokens, and 0 if there are none. x is a token's log-ratio.
struct policy_summary : batch_counts {
  double loss = 0;
  double clip_fraction = 0;       ///< The sum of the next two.
  double clip_low_fraction = 0;   ///< A < 0 and r < 1 - clip_low
  double clip_high_fraction = 0;  ///< A > 0 and r > 1 + clip_high
  double dual_clip_fraction = 0;  ///< A < 0 and r > dual_clip
  double approx_kl_k1 = 0;        ///< The mean of -x.
  double approx_kl_k2 = 0;        ///< The mean of x^2 / 2.
  double approx_kl_k3 = 0;        ///< The mean of exp(x) - 1 - x.
  double ratio_mean = 0;          ///< The mean of exp(x).
  double ratio_min = 0;
  double ratio_max = 0;
  double row_clip_low_fraction = 0;  ///< These two are shares of the rows: those with such a token.
  double row_clip_high_fraction = 0;
  double cispo_clip_fraction = 0;  ///< With CISPO, r outside its bounds, whatever A is.
  double kl_per_token = 0;         ///< The mean of the KL term, before its weight.
  double kl_per_row = 0;           ///< The mean of the rows' sums of it.
  double entropy = 0;              ///< The mean of the `entropy` that was given.
};

namespace detail {

struct policy_accumulator {
  static constexpr const char* name = "policy_stats";
  struct {
    count_sums counts;
    exact_sum loss;
    std::int64_t clipped_low = 0;
    std::int64_t clipped_high = 0;
    std::int64_t clipped_dual = 0;
    std::int64_t rows_clipped_low = 0;
    std::int64_t rows_clipped_high = 0;
    std::int64_t clipped_cispo = 0;
    exact_sum log_ratio;
    exact_sum log_ratio_squared;
    exact_sum excess;
    exact_sum ratio;
    exact_sum kl;
    exact_sum entropy;
  } sums;
  struct {
    first_place non_finite;
    float_range ratio;
  } peaks;

  [[nodiscard]] policy_summary summary() const noexcept {
    const auto mean = [&](auto sum) {
      return mean_of(static_cast<double>(sum), sums.counts.tokens);
    };
    return {sums.counts.summary(),
            sums.loss.value(),
            mean(sums.clipped_low + sums.clipped_high),
            mean(sums.clipped_low),
            mean(sums.clipped_high),
            mean(sums.clipped_dual),
            mean(0 - sums.log_ratio.value()),
            mean(sums.log_ratio_squared.value() / 2),
            mean(sums.excess.value()),
            mean(sums.ratio.value()),
            peaks.ratio.low(),
            peaks.ratio.high(),
            mean_of(static_cast<double>(sums.rows_clipped_low), sums.counts.rows),
            mean_of(static_cast<double>(sums.rows_clipped_high), sums.counts.rows),
            mean(sums.clipped_cispo),
            mean(sums.kl.value()),
            mean_of(sums.kl.value(), sums.counts.rows),
            mean(sums.entropy.value())};
  }
};

}  // namespace detail

/// The sums of `policy_loss`, of which `reduce_stats` makes a `policy_summary`.
using policy_stats = basic_stats<detail::policy_accumulator>;

}  // namespace lockstep
