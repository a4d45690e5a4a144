// The primitives for any processor. They give the other levels' bits, at a fraction of the speed.
#pragma once

#include <cmath>

#include "lockstep/exec/detail/cpu/simd/common.hpp"

#define LOCKSTEP_TARGET

namespace lockstep::detail::inline LOCKSTEP_BUILD::baseline {

#include "lockstep/exec/detail/cpu/simd/four_lanes.inl"

inline constexpr bool is_tuned_level = false;

__attribute__((noinline)) inline part fused(part a, part b, part c) noexcept {
  for (int i = 0; i < width; ++i) a[i] = std::fma(a[i], b[i], c[i]);
  return a;
}
__attribute__((noinline)) inline part root(part x) noexcept {
  for (int i = 0; i < width; ++i) x[i] = std::sqrt(x[i]);
  return x;
}
LOCKSTEP_PART_OP part_bits one_of_8(const std::uint32_t* table, part_bits index) {
  index &= 7U;
  return part_bits{table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
}
__attribute__((noinline)) inline part load_f16(const f16* from) noexcept {
  return part{from[0], from[1], from[2], from[3]};
}
template <stores Mode>
__attribute__((noinline)) void store_f16(f16* to, part x) noexcept {
  for (int i = 0; i < width; ++i) to[i] = float{x[i]};
}

// The lane operations are not inlined here, which saves most of their compile time and code.
#pragma push_macro("LOCKSTEP_LANE_OP")
#undef LOCKSTEP_LANE_OP
#define LOCKSTEP_LANE_OP __attribute__((noinline)) inline
// A kernel is then a list of calls, for which g++'s -O2 does no more than its far quicker -O1.
#pragma push_macro("LOCKSTEP_KERNEL_ENTRY")
#if defined(__OPTIMIZE__) && !defined(__clang__)
#undef LOCKSTEP_KERNEL_ENTRY
#define LOCKSTEP_KERNEL_ENTRY __attribute__((flatten, noinline, optimize("O1")))
#endif
#include "lockstep/exec/detail/cpu/simd/lanes.inl"
#pragma pop_macro("LOCKSTEP_KERNEL_ENTRY")
#pragma pop_macro("LOCKSTEP_LANE_OP")

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD::baseline

#undef LOCKSTEP_TARGET
