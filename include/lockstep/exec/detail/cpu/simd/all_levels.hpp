// `run_kernel` over every instruction set of this processor family. Include dispatch.hpp for it.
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
#if defined(__x86_64__)
  if (level == simd_level::avx512) return avx512::run<Kernel>(args...);
  if (level == simd_level::avx2) return avx2::run<Kernel>(args...);
#elif defined(__aarch64__)
  if (level == simd_level::neon) return neon::run<Kernel>(args...);
#endif
  return baseline::run<Kernel>(args...);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
