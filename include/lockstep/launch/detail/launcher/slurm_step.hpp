// What a Slurm step tells its tasks beyond their numbers: its nodes, its shell and their GPUs.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/launch/detail/slurm_lists/impl.hpp"

namespace lockstep::detail {

/// Slurm sorts them by name, so rank 0 can be on any.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::vector<std::string> read_step_nodes(const call_info& call) {
  constexpr const char* name = "SLURM_STEP_NODELIST";
  const auto list = read_variable(name);
  return list ? node_list_parser(call, name, *list).expand() : std::vector<std::string>();
}

/// `srun --pty` makes task 0 the leader of a session. If that is an interactive shell, each command
/// gets a process group of its own, and no other task runs it.
LOCKSTEP_LAZY
LOCKSTEP_COLD void refuse_step_shell(const call_info& call, int tasks) {
  const pid_t session = ::getsid(0);
  if (!read_variable("SLURM_PTY_PORT") || read_variable("SLURM_TASK_PID") != text(session) ||
      ::getpgrp() == session) {
    return;
  }
  call.refuse_launch("LOCKSTEP_LAUNCHER",
                     text("this process was started from the shell of srun --pty, so the step's "
                          "other ",
                          tasks - 1,
                          " tasks do not run it; start it with srun "
                          "--overlap, or set LOCKSTEP_LAUNCHER to none to run alone"));
}

/// Whether the `visible` GPUs are bound to this task alone, as by `--gpus-per-task`. srun only
/// inherits SLURM_GPUS_PER_TASK, so it proves nothing unless the step has that many for each task.
LOCKSTEP_LAZY
LOCKSTEP_COLD bool has_own_gpus(int local_tasks, std::int64_t visible) {
  const auto on_node = parse_number(read_variable("SLURM_GPUS_ON_NODE").value_or(""), 0, INT32_MAX);
  if (on_node.value_or(0) < visible * std::max(2, local_tasks)) return false;
  const auto bound = read_variable("SLURM_STEP_GPUS");
  return read_variable("SLURM_GPUS_PER_TASK") == text(visible) ||
         (bound && std::count(bound->begin(), bound->end(), ',') + 1 == visible);
}

}  // namespace lockstep::detail
