#pragma once

#include "lockstep/exec/row_job.hpp"

namespace lockstep::detail {

/// For a `row_job` from rewards and values to advantages and returns.
struct gae_settings {
  double gamma;
  double lambda;
  bool skips_holes;
  token_array bootstrap;
};

}  // namespace lockstep::detail
