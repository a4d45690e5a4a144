// `run_kernel<Kernel>(level, args...)` runs one kernel source at the instruction set chosen at run
// time.
//
// A kernel is a struct with `template <class V> static LOCKSTEP_INLINE R run(...)`, where V is
// 16 float lanes (lanes.inl). Whatever it calls with a V is LOCKSTEP_INLINE too. Scalar products
// belong outside kernels: inside, the compiler may fuse them with sums on some levels only.
#pragma once

#include "lockstep/exec/detail/cpu/simd/common.hpp"
#include "lockstep/exec/simd_level.hpp"

// nvcc does not see the instruction sets where it has no use for them: in its pass for the GPU,
// and in a file that compiles only device code. Before 12.8 it cannot parse them at all.
#if defined(__CUDA_ARCH__) || (defined(__CUDACC__) && defined(LOCKSTEP_DEVICE_ONLY)) || \
    (defined(__NVCC__) && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1208)
#include "lockstep/exec/detail/cpu/simd/no_levels.hpp"
#else
#include "lockstep/exec/detail/cpu/simd/all_levels.hpp"
#endif

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Orders this thread's streaming stores before its later stores.
inline void finish_streaming() noexcept {
#if defined(__x86_64__)
  __asm__ volatile("sfence" ::: "memory");
#endif
}

/// Starts fetching the cache line `ahead` bytes past `address`, which need not be mapped. It goes
/// to the cache of that `Level`.
template <int Level = 2>
LOCKSTEP_INLINE void prefetch(const void* address, std::int64_t ahead) noexcept {
  const auto target =
      reinterpret_cast<std::uintptr_t>(address) + static_cast<std::uintptr_t>(ahead);
  __builtin_prefetch(reinterpret_cast<const void*>(target), 0, 4 - Level);  // NOLINT(*-int-to-ptr)
}

LOCKSTEP_INLINE void prefetch_all(const void* address, std::int64_t ahead,
                                  std::int64_t bytes) noexcept {
  for (std::int64_t at = 0; at < bytes; at += cache_line) {
    prefetch<1>(address, ahead + at);
    __asm__ volatile("");  // Or g++ drops the loop, as one without effects.
  }
}

enum class across : std::uint8_t { sum, min, max };

template <across Way, int Gap, class V>
LOCKSTEP_INLINE float fold_from_gap(const V& a) noexcept {
  if constexpr (Gap == 0) {
    return a.first();
  } else {
    const V b = a.template followed_by<Gap>(a);
    return fold_from_gap<Way, Gap / 2>(Way == across::sum   ? a + b
                                       : Way == across::min ? min(a, b)
                                                            : max(a, b));
  }
}

template <across Way, class V>
__attribute__((noinline)) float fold_by_call(const V& a) noexcept {
  return fold_from_gap<Way, lane_count / 2>(a);
}

/// Combines the lanes in one fixed tree.
template <across Way, class V>
LOCKSTEP_INLINE float fold_lanes(const V& a) noexcept {
  if constexpr (V::is_tuned) {
    return fold_from_gap<Way, lane_count / 2>(a);
  } else {
    return fold_by_call<Way>(a);
  }
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
