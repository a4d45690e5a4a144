// `run_kernel` where nvcc sees no instruction set. Code that names a CPU kernel still parses, and
// only a file that would really run one fails to compile. Include dispatch.hpp for it.
#pragma once

#include "lockstep/exec/simd_level.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

struct missing_lanes;

// Unlike a static_assert, the attribute lets templates be instantiated if their code is not used.
__attribute__((
    error("lockstep: this .cu file cannot run CPU kernels (nvcc is older than 12.8, or "
          "LOCKSTEP_DEVICE_ONLY is set); make the call from a .cpp file, or use separate "
          "compilation"))) void
cpu_kernel_in_cu_file() noexcept;

/// The only caller of the above, so that a file gets one error however many kernels it uses.
[[noreturn]] __attribute__((noinline)) inline void refuse_cpu_kernel() noexcept {
  cpu_kernel_in_cu_file();
  __builtin_unreachable();
}

template <class Kernel, class... Args>
auto run_kernel(simd_level /*level*/, [[maybe_unused]] const Args&... args) noexcept
    -> decltype(Kernel::template run<missing_lanes>(args...)) {
  refuse_cpu_kernel();
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
