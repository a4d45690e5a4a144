// One float for each thread, with the operations and NaN rules of the CPU's lanes (simd/lanes.inl).
#pragma once

#include "lockstep/core/detail/portable.hpp"

#define LOCKSTEP_DEVICE __device__ LOCKSTEP_INLINE

namespace lockstep::detail::one_lane {

struct lane_mask {
  bool value;

  friend LOCKSTEP_DEVICE lane_mask operator&(lane_mask a, lane_mask b) {
    return {a.value && b.value};
  }
  friend LOCKSTEP_DEVICE lane_mask operator|(lane_mask a, lane_mask b) {
    return {a.value || b.value};
  }
};

struct lane {
  LOCKSTEP_DEVICE lane(float x) : value(x) {}
  float value;
};

// The intrinsics are never fused or approximated, whatever the compiler's flags.
LOCKSTEP_DEVICE lane operator+(lane a, lane b) { return __fadd_rn(a.value, b.value); }
LOCKSTEP_DEVICE lane operator-(lane a, lane b) { return __fsub_rn(a.value, b.value); }
LOCKSTEP_DEVICE lane operator*(lane a, lane b) { return __fmul_rn(a.value, b.value); }
LOCKSTEP_DEVICE lane operator/(lane a, lane b) { return __fdiv_rn(a.value, b.value); }
LOCKSTEP_DEVICE lane fma(lane a, lane b, lane c) { return __fmaf_rn(a.value, b.value, c.value); }
LOCKSTEP_DEVICE lane operator-(lane x) { return -x.value; }
LOCKSTEP_DEVICE lane abs(lane x) { return ::fabsf(x.value); }
LOCKSTEP_DEVICE lane square_root(lane x) { return __fsqrt_rn(x.value); }

LOCKSTEP_DEVICE lane_mask operator<(lane a, lane b) { return {a.value < b.value}; }
LOCKSTEP_DEVICE lane_mask operator>(lane a, lane b) { return {a.value > b.value}; }
LOCKSTEP_DEVICE lane_mask operator!=(lane a, lane b) { return {a.value != b.value}; }
LOCKSTEP_DEVICE lane select(lane_mask where, lane yes, lane no) { return where.value ? yes : no; }

// Both give `b` if either is NaN.
LOCKSTEP_DEVICE lane max(lane a, lane b) { return select(a > b, a, b); }
LOCKSTEP_DEVICE lane min(lane a, lane b) { return select(a < b, a, b); }

/// One instruction, where `least` is known not to be NaN.
LOCKSTEP_DEVICE lane max(float least, lane x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x.value) : "f"(least));
  return x;
#else
  return max(lane(least), x);
#endif
}

LOCKSTEP_DEVICE lane fraction_of(lane x) {
  return __uint_as_float((__float_as_uint(x.value) & 0x007fffffU) | 0x3f800000U);
}
LOCKSTEP_DEVICE lane exponent_of(lane x) {
  return static_cast<float>(static_cast<int>(__float_as_uint(x.value) >> 23) - 127);
}

LOCKSTEP_DEVICE lane times_power_of_two(lane x, lane /*n*/, lane biased) {
  return x * __uint_as_float(__float_as_uint(biased.value) << 23);
}

/// Replaces the polynomial of exp.hpp, at the same accuracy: the GPU has a unit for this.
LOCKSTEP_DEVICE lane exp2_of_product(lane x, lane scale) {
  float power = (x * scale).value;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
}

}  // namespace lockstep::detail::one_lane
