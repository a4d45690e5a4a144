// The variants of `dpo_loss`.
#pragma once

#include <cstdint>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// With h = (chosen - ref_chosen) - (rejected - ref_rejected), and s the label smoothing:
enum class dpo_objective : std::uint8_t {
  sigmoid,  ///< (1 - s) softplus(-beta h) + s softplus(beta h)
  robust,   ///< ((1 - s) softplus(-beta h) - s softplus(beta h)) / (1 - 2 s)
  hinge,    ///< max(0, 1 - beta h)
  ipo,      ///< (h - 1 / (2 beta))^2
};

}  // namespace lockstep
