#pragma once

#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail {

/// For a `row_params` from rewards and values to advantages and returns. Absent values are 0.
struct gae_settings {
  double gamma;
  double lambda;
  bool skips_holes;
  token_array bootstrap = {};
  token_array row_lambdas = {};
  token_array baselines = {};  ///< By row: taken from the advantages, and not from the returns.

  [[nodiscard]] LOCKSTEP_FORMULA double lambda_of(const row_span& row) const noexcept {
    return row_lambdas.present ? static_cast<double>(row_lambdas.real_at(row, 0)) : lambda;
  }
};

}  // namespace lockstep::detail
