#pragma once

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <thread>

#include "lockstep/core/detail/access.hpp"
#include "lockstep/core/detail/local_ranks.hpp"
#include "lockstep/core/scalar.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/tensor/axis.hpp"

namespace lockstep {
namespace detail {

inline int default_thread_count(const call_info& call) {
  cpu_set_t allowed;
  const int cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, cores / local_rank_count(call));
}

}  // namespace detail

struct cpu_options {
  /// Threads that work, the caller's included. 0 is the allowed cores over this machine's ranks.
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
      : internals_(make_engine({"cpu_executor", site}, options)) {}

  [[nodiscard]] int threads() const noexcept { return internals_.threads(); }
  [[nodiscard]] simd_level simd() const noexcept { return internals_.level(); }

  /// The memory kept between calls.
  [[nodiscard]] std::int64_t workspace_bytes() const noexcept {
    return internals_.scratch.bytes() + internals_.staging.bytes() + internals_.held.bytes();
  }

  /// Has nothing to wait for. It lets one piece of code serve every executor.
  void synchronize(call_site /*site*/ = call_site::here()) const noexcept {}

 private:
  friend struct detail::access;

  static detail::cpu_engine make_engine(const detail::call_info& call, const cpu_options& options) {
    const std::int64_t asked = options.threads;
    if (asked < 0 || asked > 4096) {
      call.refuse("threads", detail::text(asked), "give 1 to 4096, or 0 for this rank's cores");
    }
    return {detail::choose_simd_level(call, options.simd),
            asked == 0 ? detail::default_thread_count(call) : static_cast<int>(asked)};
  }

  detail::cpu_engine internals_;
};

/// What operations take first: a `cpu_executor` or a `cuda_executor`, and no class of a user's.
/// Its `space` is where their operands must lie.
template <class Exec>
concept executor = requires(Exec& exec) {
  typename Exec::space;
  exec.synchronize();
};

namespace detail {

template <executor Exec>
using space_of = typename Exec::space;

template <executor Exec>
auto& engine_of(Exec& exec) noexcept {
  return access::internals(exec);
}

}  // namespace detail
}  // namespace lockstep
