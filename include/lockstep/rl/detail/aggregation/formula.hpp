// What all losses share: the normalisation of a row's loss and gradient. A *loss program* is a row
// program (skeletons/rows.hpp) that takes `loss_weights` between its two arguments.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/skeletons/rows.hpp"
#include "lockstep/rl/aggregation.hpp"
#include "lockstep/rl/detail/stats/formula.hpp"

namespace lockstep::detail {

/// How a loss and its gradient are normalised.
struct loss_weights {
  aggregation mode;
  double grad_scale;
  double divisor = 0;

  /// A row's share of the loss, from the sum over its `live` tokens.
  [[nodiscard]] LOCKSTEP_PORTABLE double share(double row_sum, std::int64_t live) const noexcept {
    const bool by_row_length = mode == aggregation::seq_mean_token_mean;
    return row_sum / (by_row_length ? divisor * static_cast<double>(live) : divisor);
  }

  /// The factor of each token's derivative, in a row of `live` tokens.
  [[nodiscard]] LOCKSTEP_PORTABLE float for_gradient(std::int64_t live) const noexcept {
    return static_cast<float>(share(grad_scale, live));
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
  LOCKSTEP_PORTABLE void operator()(Row& row, const loss_weights& weights,
                                    accumulator& all) const noexcept {
    Formula formula = settings;
    formula.grad_weight = weights.for_gradient(row.live());
    const auto totals = row.map(formula);
    if (!row.is_leader()) return;
    all.sums.loss.add(weights.share(totals.sum[0], row.live()));
    count_row(all, row, non_finite_of(totals));
  }
};

}  // namespace lockstep::detail
