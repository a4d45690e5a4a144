// Asking the processor which instruction sets it has.
#pragma once

#include "lockstep/exec/simd_level.hpp"

namespace lockstep {

inline bool is_supported(simd_level level) noexcept {
#if defined(__x86_64__)
  __builtin_cpu_init();  // An executor may be made before the runtime's own constructor has run.
  // Every processor with AVX2 and FMA also has F16C and POPCNT.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (level == simd_level::avx2) return avx2;
  if (level == simd_level::avx512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  }
#elif defined(__aarch64__)
  if (level == simd_level::neon) return true;
#endif
  return level == simd_level::baseline;
}

namespace detail {

inline constexpr simd_level simd_levels_best_first[] = {simd_level::avx512, simd_level::avx2,
                                                        simd_level::neon, simd_level::baseline};

}  // namespace detail

}  // namespace lockstep
