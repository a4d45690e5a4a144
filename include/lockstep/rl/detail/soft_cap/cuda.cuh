// The soft cap's tanh on CUDA.
#pragma once

#include "lockstep/exec/detail/cuda/lane.cuh"
#include "lockstep/exec/detail/math/exp.hpp"

namespace lockstep::detail::one_lane {

/// Replaces `tanh_of`, at the same accuracy. Its polynomial and exact division would take longer
/// than a 16-bit logit's traffic. The GPU's own tanh has only 11 bits.
LOCKSTEP_DEVICE lane streaming_tanh(lane x) {
  float share = (exp2_of_product(abs(x), static_cast<float>(2 * log2_of_e)) + 1.0F).value;
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(share));
  const lane far = ::copysignf(fma(share, -2.0F, 1.0F).value, x.value);
  // Near 0 that would cancel. This is a minimax fit in relative error.
  const lane square = x * x;
  lane p = fma(square, 0.0156125917F, -0.0522117794F);
  p = fma(p, square, 0.133131161F);
  p = fma(p, square, -0.333325975F);
  return select(square < 0.36F, fma(p * square, x, x), far);
}

}  // namespace lockstep::detail::one_lane
