// The options of generalised advantage estimation, as the CPU and CUDA kernels take them.
#pragma once

#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail {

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
};

}  // namespace lockstep::detail
