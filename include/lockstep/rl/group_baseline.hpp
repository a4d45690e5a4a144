// The variants of `group_advantages`: what is subtracted from a score, and what divides it.
#pragma once

#include <cstdint>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// What a score is compared with.
enum class group_baseline : bool {
  mean,           ///< Its group's mean: GRPO, Dr. GRPO.
  leave_one_out,  ///< The mean of the others in its group: RLOO.
};

/// Whose unbiased standard deviation, plus `eps`, divides the difference.
enum class group_scale : std::uint8_t { group, batch, none };

}  // namespace lockstep
