// What the CPU and CUDA kernels of generalised advantage estimation share: its options, and what a
// cut row carries from piece to piece.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/skeletons/rows.hpp"
#include "lockstep/rl/detail/context/formula.hpp"

namespace lockstep::detail {

LOCKSTEP_FORMULA double power_of(double base, std::int64_t exponent) noexcept {
  double power = 1;
  for (; exponent > 0; exponent /= 2, base *= base) power *= exponent % 2 == 0 ? 1 : base;
  return power;
}

/// Goes with a `row_params` whose inputs are rewards and values, and whose outputs are advantages
/// and returns. Absent values count as 0.
struct gae_settings {
  double gamma;
  double lambda;
  bool skips_holes;
  token_array bootstrap = {};
  token_array row_lambdas = {};
  token_array baselines = {};  ///< One for each row. Subtracted from the advantages only.

  [[nodiscard]] LOCKSTEP_FORMULA double lambda_of(const row_span& row) const noexcept {
    return row_lambdas.present ? static_cast<double>(row_lambdas.real_at(row, 0)) : lambda;
  }

  /// The gamma * (V + lambda * A) of the step after a row's live span. A piece passes on an affine
  /// function of what it gets. Round 0 gives it 0, and records the constant term.
  [[nodiscard]] LOCKSTEP_FORMULA double carry_into(const row_span& row,
                                                   const row_pieces& pieces) const noexcept {
    if (!pieces.is_last_round()) return 0;
    double carry = gamma * bootstrap.real_at(row, 0);
    if (!pieces.is_cut()) return carry;
    const double decay = gamma * lambda_of(row);
    bool is_inside = false;  // Masked steps after the whole row's last live one are no holes.
    for (int at = pieces.count() - 1;; --at) {
      const auto& [length, span, sums] = pieces.record(0, at, row.index);
      if (is_inside && !skips_holes) carry *= power_of(decay, length - span.first - span.length);
      if (at == pieces.position()) return carry;
      if (span.live == 0) continue;
      carry = sums.first + power_of(decay, skips_holes ? span.live : span.length) * carry;
      if (!skips_holes) carry *= power_of(decay, span.first);
      is_inside = true;
    }
  }
};

}  // namespace lockstep::detail
