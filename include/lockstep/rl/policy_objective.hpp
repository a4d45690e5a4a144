// The variants of `policy_loss`: its objective, and what its ratio compares.
#pragma once

#include <cstdint>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// A token's loss, with A its advantage and r held to [1 - clip_low, 1 + clip_high] as c.
enum class policy_objective : std::uint8_t {
  clipped,    ///< PPO's and GRPO's max(-A r, -A c).
  cispo,      ///< -A c logprob, with no gradient through c.
  sapo,       ///< -A (4 / k) sigmoid(k (r - 1)), where k depends on the sign of A.
  reinforce,  ///< -A logprob
};

/// What the ratio r compares.
enum class ratio_level : std::uint8_t {
  token,           ///< r = exp(logprob - old_logprob)
  sequence,        ///< GSPO: one r for a row, from its mean log-ratio, differentiated through it.
  sequence_token,  ///< The same r, but each token is differentiated as if r were its own.
};

}  // namespace lockstep
