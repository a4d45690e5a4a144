// What CPU kernels run on: an instruction set, threads and a workspace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <type_traits>

#include "lockstep/core/detail/aligned_memory.hpp"
#include "lockstep/core/detail/unique_pointer.hpp"
#include "lockstep/exec/detail/workspace.hpp"
#include "lockstep/exec/simd_level.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep::detail {

struct accumulator_layout;
class thread_pool;

/// A buffer from the workspace for each worker, on cache lines of its own.
class worker_buffers {
 public:
  LOCKSTEP_LAZY
  worker_buffers(const call_info& call, workspace& memory, int workers, std::int64_t bytes_each)
      : scope_(call, memory),
        step_(checked_round_up(call, bytes_each, 128)),
        first_(scope_.take(checked_multiply(call, step_, workers))) {}

  template <class T = std::byte>
  [[nodiscard]] T* of(int worker) const noexcept {
    return reinterpret_cast<T*>(first_ + worker * step_);
  }

 private:
  workspace_scope scope_;
  std::int64_t step_;
  std::byte* first_;
};

/// The state of a `cpu_executor`. Its members that need threads are defined in impl.hpp.
class cpu_engine {
 public:
  cpu_engine(simd_level level, int threads) noexcept : level_(level), threads_(threads) {}

  [[nodiscard]] simd_level level() const noexcept { return level_; }
  [[nodiscard]] int threads() const noexcept { return threads_; }

  // These match `cuda_engine`, so that one definition of an operation serves both. Only a device
  // needs them to do anything.
  [[nodiscard]] static memory_probe probe() noexcept { return {}; }
  static void conclude(const call_info& /*call*/) noexcept {}
  [[nodiscard]] static const void* identity() noexcept { return nullptr; }
  [[nodiscard]] static std::nullptr_t new_accumulator(
      const call_info& /*call*/, const accumulator_layout& /*layout*/) noexcept {
    return nullptr;
  }

  /// How many threads are worth waking for `items` independent pieces that take about `nanoseconds`
  /// in all.
  [[nodiscard]] int workers_for(std::int64_t items, double nanoseconds) const noexcept {
    constexpr double wake_nanoseconds = 100e3;
    return items < 2 || nanoseconds < wake_nanoseconds ? 1 : threads_;
  }

  /// Calls `body(begin, end, worker)` on ranges that cover [0, items). `body` must not throw, and
  /// its results must not depend on the ranges.
  template <class Body>
  void parallel_for(std::int64_t items, int workers, const Body& body) {
    const auto run = [](const void* erased, std::int64_t begin, std::int64_t end,
                        int worker) noexcept {
      (*static_cast<const Body*>(erased))(begin, end, worker);
    };
    run_ranges(items, workers, run, &body);
  }

  /// Room for one small result that a call's kernels pass on.
  template <class T>
  [[nodiscard]] T* spare() noexcept {
    static_assert(sizeof(T) <= sizeof spare_);
    return new (spare_) T{};
  }

  using chunk_function = void (*)(const void* params, std::int64_t chunk, int worker) noexcept;
  using threads_function = bool (*)(int threads, std::int64_t chunks, chunk_function function,
                                    const void* params) noexcept;
  /// Runs all the chunks on a framework's threads, in place of the pool; or none, and gives false.
  threads_function run_on_framework = nullptr;

  detail::workspace workspace{allocate_block, nullptr, /*keeps_addresses=*/false};

 private:
  static workspace_block* allocate_block(const call_info& call, const void* /*state*/,
                                         std::int64_t bytes) {
    struct host_block : workspace_block {
      explicit host_block(aligned_memory given) noexcept : memory(std::move(given)) {
        data = memory.data();
      }
      aligned_memory memory;
    };
    return new host_block({call, bytes});
  }

  LOCKSTEP_LAZY
  static void destroy_unless_inherited(thread_pool* pool) noexcept;
  struct release {
    void operator()(thread_pool* pool) const noexcept { destroy_unless_inherited(pool); }
  };
  using pool_pointer = unique_pointer<thread_pool, release>;

  using range_function = void (*)(const void* body, std::int64_t begin, std::int64_t end,
                                  int worker) noexcept;

  /// Not inlined, so that each body is compiled once.
  LOCKSTEP_LAZY
  [[gnu::noinline]] void run_ranges(std::int64_t items, int workers, range_function run,
                                    const void* body);

  alignas(std::max_align_t) std::byte spare_[64] = {};
  simd_level level_;
  int threads_;
  pool_pointer pool_;
};

/// Makes a kernel's caller a template, so that it is compiled only where it is used.
template <class Engine>
concept on_cpu = std::is_same_v<Engine, cpu_engine>;

/// Writes `compute(accumulator)` to `result`, both in the engine's memory. `compute` gets a copy.
template <class Accumulator, class Compute, class Result>
void derive_into(const call_info& /*call*/, cpu_engine& /*engine*/, const void* accumulator,
                 const Compute& compute, Result* result) {
  Accumulator copy;
  std::memcpy(static_cast<void*>(&copy), accumulator, sizeof copy);
  *result = compute(copy);
}

}  // namespace lockstep::detail
