// What all losses share: the normalisation of a row's loss and gradient. A *loss program* is a row
// program (skeletons/rows.hpp) that takes `row_weights` wherever it takes a row.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/skeletons/rows.hpp"
#include "lockstep/rl/aggregation.hpp"
#include "lockstep/rl/detail/stats/formula.hpp"

namespace lockstep::detail {

/// How one row's loss and gradient are normalised.
struct row_weights {
  double grad_scale;
  double divisor;

  /// The row's share of the loss, from the sum over its tokens.
  [[nodiscard]] LOCKSTEP_PORTABLE double share(double row_sum) const noexcept {
    return row_sum / divisor;
  }

  /// The factor of each token's derivative.
  [[nodiscard]] LOCKSTEP_PORTABLE float for_gradient() const noexcept {
    return static_cast<float>(share(grad_scale));
  }
};

/// How a loss and its gradient are normalised.
struct loss_weights {
  aggregation mode;
  double grad_scale;
  double divisor = 0;
  token_array rollout_tokens = {};

  /// `count` takes the place of `divisor`, which a device may not know yet.
  template <class Row>
  [[nodiscard]] LOCKSTEP_FORMULA row_weights of(const Row& row, double count) const noexcept {
    if (mode != aggregation::seq_mean_token_mean) return {grad_scale, count};
    const std::int64_t live =
        rollout_tokens.present ? rollout_tokens.index_at(row.place(), 0) : whole_of(row).live;
    return {grad_scale, count * static_cast<double>(live)};
  }
};

/// A loss call's checked `normalizer`, `stats`, `aggregation` and `grad_scale`.
struct loss_params {
  loss_weights weights;
  accumulator_target target;
  /// If set, the divisor is in this count on the device, and not in `weights`.
  const count_accumulator* device_count = nullptr;
  const double* device_number = nullptr;  ///< Likewise, for a number.
};

/// All that a loss program's launch needs.
struct checked_loss {
  row_params params;
  loss_params loss;
  int rounds = 0;  ///< How many the program records, if the rows are cut.
};

[[noreturn]] LOCKSTEP_COLD void refuse_zero_normalizer(const call_info& call) {
  call.refuse("normalizer", "0 although the mask has live tokens",
              "give count_tokens the masks of all this step's micro-batches");
}

/// The loss program of a formula that has a `grad_weight`, and whose only sum is the loss.
template <class Formula>
struct simple_loss_program {
  using accumulator = loss_accumulator;
  Formula settings;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, const row_weights& weights,
                                    accumulator& all) const noexcept {
    Formula formula = settings;
    formula.grad_weight = weights.for_gradient();
    const auto totals = row.map(formula);
    if (!row.is_leader()) return;
    all.sums.loss.add(weights.share(totals.sum[0]));
    count_row(all, row, non_finite_of(totals));
  }
};

}  // namespace lockstep::detail
