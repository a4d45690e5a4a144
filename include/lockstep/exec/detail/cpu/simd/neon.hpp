// The NEON primitives under lanes.inl.
#pragma once

#if defined(__aarch64__)
#include <arm_neon.h>

#include "lockstep/exec/detail/cpu/simd/common.hpp"

#define LOCKSTEP_TARGET

namespace lockstep::detail::inline LOCKSTEP_BUILD::neon {

#include "lockstep/exec/detail/cpu/simd/four_lanes.inl"

LOCKSTEP_PART_OP part fused(part a, part b, part c) { return vfmaq_f32(c, a, b); }
LOCKSTEP_PART_OP part root(part x) { return vsqrtq_f32(x); }
LOCKSTEP_PART_OP part_bits one_of_8(const std::uint32_t* table, part_bits index) {
  const auto* const bytes = reinterpret_cast<const std::uint8_t*>(table);
  const uint8x16x2_t entries = {{vld1q_u8(bytes), vld1q_u8(bytes + 16)}};
  return part_bits(vqtbl2q_u8(entries, uint8x16_t((index & 7U) * 0x04040404U + 0x03020100U)));
}
LOCKSTEP_PART_OP part load_f16(const f16* from) {
  float16x4_t halves;
  std::memcpy(&halves, from, sizeof halves);
  return vcvt_f32_f16(halves);
}
template <stores Mode>
LOCKSTEP_PART_OP void store_f16(f16* to, part x) {
  const float16x4_t halves = vcvt_f16_f32(x);
  std::memcpy(static_cast<void*>(to), &halves, sizeof halves);
}

#include "lockstep/exec/detail/cpu/simd/lanes.inl"

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD::neon

#undef LOCKSTEP_TARGET
#endif
