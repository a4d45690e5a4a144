// The definitions of exec/cpu_executor.hpp and its engine: the choice of instruction set and thread
// count, and the use of the thread pool.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <thread>

#include "lockstep/core/detail/local_ranks.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/detail/cpu/thread_pool.hpp"
#include "lockstep/exec/detail/operation.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_LAZY_COLD std::string supported_simd_levels() {
  std::string names;
  for (const simd_level level : simd_levels_best_first) {
    if (is_supported(level)) names += text(names.empty() ? "" : ", ", name_of(level));
  }
  return names;
}

/// The level asked for, else the one in `LOCKSTEP_SIMD`, else the best.
LOCKSTEP_LAZY
simd_level choose_simd_level(const call_info& call, std::optional<simd_level> asked) {
  if (asked) {
    if (is_supported(*asked)) return *asked;
    call.refuse("simd", name_of(*asked), text("this machine has ", supported_simd_levels()));
  }
  const auto forced = read_variable("LOCKSTEP_SIMD");
  const auto same_letter = [](char given, char lower) {
    return given == lower || (given >= 'A' && given <= 'Z' && given - 'A' == lower - 'a');
  };
  for (const simd_level level : simd_levels_best_first) {
    const std::string_view name = name_of(level);
    const bool allowed = !forced || std::equal(forced->begin(), forced->end(), name.begin(),
                                               name.end(), same_letter);
    if (allowed && is_supported(level)) return level;
  }
  call.refuse_launch("LOCKSTEP_SIMD", text("LOCKSTEP_SIMD is ", quoted(forced.value_or("")),
                                           "; unset it, or give a level this machine has: ",
                                           supported_simd_levels()));
}

/// The cores that a process may use, or 0 if the system does not say. Process 0 is this thread.
LOCKSTEP_LAZY
int allowed_cores(pid_t process) noexcept {
  cpu_set_t allowed;
  return ::sched_getaffinity(process, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0;
}

LOCKSTEP_LAZY
int default_thread_count(const call_info& call) {
  int own = allowed_cores(0);
  if (own == 0) own = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  // It is OpenMP's variable, so a value that we cannot use is not ours to refuse.
  const std::string_view levels = read_variable("OMP_NUM_THREADS").value_or("");
  const auto asked = parse_number(levels.substr(0, levels.find(',')), 1, INT32_MAX);
  if (asked) return std::min(*asked, own);
  const pid_t launcher = ranks_started_here != 0 ? ::getpid() : ::getppid();
  return cores_per_rank({own, allowed_cores(launcher), local_rank_count(call)});
}

LOCKSTEP_LAZY_DEFINITION
void cpu_engine::destroy_unless_inherited(thread_pool* pool) noexcept {
  if (!pool->is_inherited()) delete pool;
}

LOCKSTEP_LAZY_DEFINITION
void cpu_engine::run_ranges(std::int64_t items, int workers, range_function run, const void* body) {
  if (workers == 1) return items > 0 ? run(body, 0, items, 0) : void();
  struct params {
    range_function run;
    const void* body;
    std::int64_t items;
    std::int64_t step;
  };
  // Several chunks a thread even out rows of unequal cost.
  const params shared{run, body, items, ceil_div(items, std::int64_t{8} * workers)};
  const auto run_chunk = [](const void* erased, std::int64_t chunk, int worker) noexcept {
    const params& mine = *static_cast<const params*>(erased);
    mine.run(mine.body, chunk * mine.step, std::min(mine.items, (chunk + 1) * mine.step), worker);
  };
  const std::int64_t chunks = ceil_div(items, shared.step);
  if (run_on_framework != nullptr && run_on_framework(threads_, chunks, run_chunk, &shared)) return;
  if (pool_.get() == nullptr || pool_.get()->is_inherited()) {
    pool_ = pool_pointer(new thread_pool(threads_ - 1));
  }
  pool_.get()->run(chunks, run_chunk, &shared);
}

}  // namespace detail

LOCKSTEP_LAZY_DEFINITION
detail::cpu_engine cpu_executor::make_engine(const cpu_options& options, call_site site) {
  const detail::call_info call{"cpu_executor", site};
  const std::int64_t asked = options.threads;
  if (asked < 0 || asked > 4096) {
    call.refuse("threads", detail::text(asked), "give 1 to 4096, or 0 for this rank's cores");
  }
  return {detail::choose_simd_level(call, options.simd),
          asked == 0 ? detail::default_thread_count(call) : static_cast<int>(asked)};
}

}  // namespace lockstep
