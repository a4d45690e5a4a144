// The JSD's exponential and logarithm on CUDA. The GPU has a unit for both, whose errors are about
// those of the CPU's polynomials.
#pragma once

#include "lockstep/exec/detail/cuda/lane.cuh"

namespace lockstep::detail::one_lane {

LOCKSTEP_DEVICE lane streaming_exp2(lane x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x.value));
  return x;
}

LOCKSTEP_DEVICE lane streaming_log2(lane x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x.value));
  return x;
}

}  // namespace lockstep::detail::one_lane
