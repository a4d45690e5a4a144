// Runs the CPU kernels on PyTorch's OpenMP threads. Those spin for milliseconds after each of
// PyTorch's operations, so the workers of a second pool would have to compete for the cores.
#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <fstream>
#include <lockstep/core/detail/fork_guard.hpp>
#include <sstream>
#include <string>

#include "binding.hpp"

namespace binding {
namespace {

using chunk_function = ls::detail::cpu_engine::chunk_function;

/// What `#pragma omp parallel` calls. GNU's, LLVM's and Intel's runtimes all export it.
using parallel_function = void (*)(void (*work)(void*), void* data, unsigned threads,
                                   unsigned flags);

/// Whether this process is a child that has not called `exec`. See `flags` in proc_pid_stat(5).
bool was_forked() {
  constexpr unsigned forked_without_exec = 0x40;  // PF_FORKNOEXEC
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));  // The name may hold spaces.
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & forked_without_exec) != 0;
}

struct openmp_runtime {
  /// PyTorch loads its runtime globally, so this is the function that PyTorch calls.
  parallel_function parallel =
      reinterpret_cast<parallel_function>(::dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  ls::detail::fork_guard process;
};

const openmp_runtime& runtime() {
  static const openmp_runtime found;
  return found;
}

/// The runtime may give fewer threads than are asked for, so each claims its chunks.
struct shared_chunks {
  std::int64_t count;
  chunk_function function;
  const void* params;
  std::atomic<std::int64_t> claimed = 0;
  std::atomic<int> workers = 0;
};

bool run_on_openmp(int threads, std::int64_t chunks, chunk_function function,
                   const void* params) noexcept {
  // In a forked child, GNU's runtime would wait for the parent's threads.
  if (runtime().process.is_inherited()) return false;
  const auto work = [](void* erased) {
    auto& shared = *static_cast<shared_chunks*>(erased);
    const int worker = shared.workers++;
    for (std::int64_t chunk = shared.claimed++; chunk < shared.count; chunk = shared.claimed++) {
      shared.function(shared.params, chunk, worker);
    }
  };
  shared_chunks shared{chunks, function, params};
  runtime().parallel(work, &shared, static_cast<unsigned>(threads), 0);
  return true;
}

}  // namespace

ls::detail::cpu_engine::threads_function torch_threads() {
  const nb::object has_openmp =
      nb::module_::import_("torch.backends.openmp").attr("is_available")();
  // The guard sees only the forks that come after the import.
  if (!nb::cast<bool>(has_openmp) || was_forked()) return nullptr;
  return runtime().parallel != nullptr ? run_on_openmp : nullptr;
}

}  // namespace binding
