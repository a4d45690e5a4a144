// Runs one kernel source at the instruction set chosen at run time.
//
// A kernel is a struct with `template <class V> static LOCKSTEP_INLINE R run(...)`, where V is
// 16 float lanes (lanes.inl). Whatever it calls with a V is LOCKSTEP_INLINE too. Scalar products
// belong outside kernels: inside, the compiler may fuse them with sums on some levels only.
#pragma once

#include "lockstep/exec/detail/cpu/simd/avx2.hpp"
#include "lockstep/exec/detail/cpu/simd/avx512.hpp"
#include "lockstep/exec/detail/cpu/simd/baseline.hpp"
#include "lockstep/exec/detail/cpu/simd/neon.hpp"
#include "lockstep/exec/simd_level.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

template <class Kernel, class... Args>
auto run_kernel([[maybe_unused]] simd_level level, const Args&... args) noexcept
    -> decltype(Kernel::template run<baseline::floats>(args...)) {
  if constexpr (compiling_for_host) {
#if defined(__x86_64__)
    if (level == simd_level::avx512) return avx512::run<Kernel>(args...);
    if (level == simd_level::avx2) return avx2::run<Kernel>(args...);
#elif defined(__aarch64__)
    if (level == simd_level::neon) return neon::run<Kernel>(args...);
#endif
    return baseline::run<Kernel>(args...);
  } else {
    __builtin_unreachable();
  }
}

/// Orders this thread's streaming stores before its later stores.
inline void finish_streaming() noexcept {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

/// Starts fetching the cache line `ahead` bytes past `address`, which need not be mapped.
LOCKSTEP_INLINE void prefetch(const void* address, std::int64_t ahead) noexcept {
  const auto target =
      reinterpret_cast<std::uintptr_t>(address) + static_cast<std::uintptr_t>(ahead);
  __builtin_prefetch(reinterpret_cast<const void*>(target), 0, 2);  // NOLINT(*-int-to-ptr)
}

LOCKSTEP_INLINE void prefetch_all(const void* address, std::int64_t bytes) noexcept {
  for (std::int64_t at = 0; at < bytes; at += cache_line) {
    prefetch(address, at);
    __asm__ volatile("");  // Or g++ drops the loop, as one without effects.
  }
}

enum class across : std::uint8_t { sum, min, max };

/// Combines the lanes in one fixed tree.
template <across Way, class V, int Gap = 8>
LOCKSTEP_INLINE float fold_lanes(const V& a) noexcept {
  if constexpr (Gap == 0) {
    return a.first();
  } else {
    const V b = a.template followed_by<Gap>(a);
    return fold_lanes<Way, V, Gap / 2>(Way == across::sum   ? a + b
                                       : Way == across::min ? min(a, b)
                                                            : max(a, b));
  }
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
