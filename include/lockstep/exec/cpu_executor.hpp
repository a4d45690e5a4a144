// The executor that runs operations on the CPU, and the concept of an executor.
#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/core/detail/access.hpp"
#include "lockstep/core/scalar.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/exec/simd_level.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

struct cpu_options {
  /// Threads that work, the caller's included. 0 is OMP_NUM_THREADS, else this rank's share
  /// of the cores.
  integer threads = 0;
  /// By default the level in `LOCKSTEP_SIMD`, else the best that the machine has.
  std::optional<simd_level> simd = {};
};

/// Runs operations on the CPU. Calls return when their work is done, and neither the threads nor
/// the SIMD level change a result's bits. One executor serves one calling thread at a time.
/// Its workers start at the first call that is large enough, and start again after a `fork`.
class cpu_executor {
 public:
  using space = host;

  /// Throws `argument_error` for a bad option, and `launch_error` for a bad environment variable.
  explicit cpu_executor(const cpu_options& options = {}, call_site site = call_site::here())
      : internals_(make_engine(options, site)) {}

  [[nodiscard]] int threads() const noexcept { return internals_.threads(); }
  [[nodiscard]] simd_level simd() const noexcept { return internals_.level(); }

  /// The memory kept between calls.
  [[nodiscard]] std::int64_t workspace_bytes() const noexcept {
    return internals_.workspace.allocated_bytes();
  }

  /// Has nothing to wait for. It lets one piece of code serve every executor.
  void synchronize(call_site /*site*/ = call_site::here()) const noexcept {}

 private:
  friend struct detail::access;

  LOCKSTEP_LAZY
  static detail::cpu_engine make_engine(const cpu_options& options, call_site site);

  detail::cpu_engine internals_;
};

/// What operations take first: a `cpu_executor` or a `cuda_executor`, and no class of a user's.
/// Its `space` is where their operands must lie.
template <class Exec>
concept executor = requires(Exec& exec) {
  typename Exec::space;
  exec.synchronize();
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/exec/detail/cpu/impl.hpp"
#endif
