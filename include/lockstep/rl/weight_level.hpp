// The levels at which `importance_weights` compares the trainer with the inference engine.
#pragma once

#include <cstdint>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// With rho = old_logprob - rollout_logprob, a weight is the exponential of:
enum class weight_level : std::uint8_t {
  token,          ///< the token's rho
  sequence_sum,   ///< its row's sum of rho
  sequence_mean,  ///< its row's mean of rho
};

}  // namespace lockstep
