// The sampled estimators of the KL divergence, which `token_kl`, rewards and losses share.
#pragma once

#include <cstdint>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// With d = logprob - ref_logprob, for tokens drawn from the policy:
enum class kl_estimator : std::uint8_t {
  k1,                   ///< d
  abs,                  ///< |d|
  k2,                   ///< d^2 / 2
  k3,                   ///< exp(-d) - 1 + d
  k1_with_k2_gradient,  ///< Only k2's gradient has the expectation of the true KL's.
  k3_with_k2_gradient,  ///< The value of k3, and the gradient of k2.
};

}  // namespace lockstep
