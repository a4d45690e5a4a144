// Detects the launcher from the environment, and reads and checks its variables.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/core/detail/digest.hpp"
#include "lockstep/core/detail/local_ranks.hpp"
#include "lockstep/launch/detail/launcher/slurm_step.hpp"
#include "lockstep/launch/detail/launcher/world_of_one.hpp"
#include "lockstep/launch/detail/parsing.hpp"
#include "lockstep/launch/launcher.hpp"

namespace lockstep {
namespace detail {

/// The environment variables that one launcher sets; "" where it has none.
struct launcher_variables {
  launcher_kind kind;
  const char* name;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  const char* node_rank;
  const char* job[3];
};

/// In the order of `launcher_kind`. torchrun's restart count is no part of a job's identity,
/// because it differs between nodes.
// clang-format off
inline constexpr launcher_variables launchers[] = {
    {launcher_kind::none, "none", "", "", "", "", "", {"", "", ""}},
    {launcher_kind::torchrun, "torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", torchrun_local_size,
     "GROUP_RANK", {"TORCHELASTIC_RUN_ID", "", ""}},
    {launcher_kind::deepspeed, "deepspeed", "RANK", "WORLD_SIZE", "LOCAL_RANK",
     deepspeed_local_size, "CROSS_RANK", {"", "", ""}},
    {launcher_kind::open_mpi, "open_mpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK", open_mpi_local_size, "", {"PMIX_NAMESPACE", "", ""}},
    {launcher_kind::mpich, "mpich", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", mpich_local_size,
     "", {"", "", ""}},
    {launcher_kind::slurm, "slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "",
     "SLURM_NODEID", {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}},
    {launcher_kind::variables, "variables", "RANK", "WORLD_SIZE", "LOCAL_RANK", torchrun_local_size,
     "", {"TORCHELASTIC_RUN_ID", "", ""}}};
// clang-format on

inline const launcher_variables& variables_of(launcher_kind kind) noexcept {
  return launchers[static_cast<int>(kind)];
}

LOCKSTEP_LAZY
LOCKSTEP_COLD bool is_set(const char* name) { return read_variable(name).has_value(); }

/// The variable that says how many ranks share this machine.
LOCKSTEP_LAZY
const char* local_size_variable(launcher_kind kind) {
  if (kind == launcher_kind::slurm) return "SLURM_STEP_TASKS_PER_NODE";
  if (kind == launcher_kind::variables && !is_set(torchrun_local_size)) return deepspeed_local_size;
  return variables_of(kind).local_size;
}

/// The MPI or Slurm launcher whose variables are set, if any.
LOCKSTEP_LAZY
LOCKSTEP_COLD launcher_kind cluster_launcher() {
  if (is_set("OMPI_COMM_WORLD_RANK") || is_set("OMPI_COMM_WORLD_SIZE")) {
    return launcher_kind::open_mpi;
  }
  // An sbatch script has SLURM_PROCID and SLURM_NTASKS too, but is one process.
  const bool in_step = is_set("SLURM_STEP_NUM_TASKS");
  // srun sets PMI_RANK itself under --mpi=pmi2, but none of Hydra's own variables.
  if ((is_set("PMI_RANK") || is_set("PMI_SIZE")) && (!in_step || is_set("MPI_LOCALRANKID"))) {
    return launcher_kind::mpich;
  }
  return in_step ? launcher_kind::slurm : launcher_kind::none;
}

/// Whether the ranks have PyTorch's three variables, as well as their launcher's.
LOCKSTEP_LAZY
LOCKSTEP_COLD bool is_numbered_again(launcher_kind outer) {
  return is_set("RANK") && is_set("LOCAL_RANK") && is_set("WORLD_SIZE") &&
         read_variable("WORLD_SIZE") == read_variable(variables_of(outer).size);
}

/// An outer launcher's variables survive in an inner one's ranks, so the innermost is chosen.
LOCKSTEP_LAZY
LOCKSTEP_COLD launcher_kind choose_launcher(const call_info& call) {
  if (const auto forced = read_variable("LOCKSTEP_LAUNCHER")) {
    std::string known;
    for (const launcher_variables& launcher : launchers) {
      if (lower_case(*forced) == launcher.name) return launcher.kind;
      known += text(known.empty() ? "" : ", ", launcher.name);
    }
    call.refuse_launch("LOCKSTEP_LAUNCHER",
                       text("LOCKSTEP_LAUNCHER is ", quoted(*forced), "; give one of ", known));
  }
  if (is_set("RANK") && is_set("LOCAL_RANK")) {
    if (is_set("TORCHELASTIC_RUN_ID")) return launcher_kind::torchrun;
    if (is_set("CROSS_RANK")) return launcher_kind::deepspeed;
  }
  const launcher_kind outer = cluster_launcher();
  if (!is_set("RANK") && !is_set("WORLD_SIZE")) return outer;
  const launcher_variables& names = variables_of(outer);
  // Ray often runs inside a Slurm step. But mpirun may be what a worker of one has started.
  if (is_set("RAY_RAYLET_PID") && is_set("RANK") && is_set("WORLD_SIZE") &&
      (outer == launcher_kind::slurm || read_variable("WORLD_SIZE") != "1"))
    return launcher_kind::variables;
  if (read_variable(names.size).value_or("1") == "1") return launcher_kind::variables;
  // All ranks must choose alike, so it cannot matter whether one's RANK is also its launcher's.
  if (is_numbered_again(outer)) return outer;
  // Job scripts often copy the launcher's numbers. Different numbers are accepted only with a
  // LOCAL_RANK, and never for a world of one: each of the outer job's ranks would train alone.
  for (const auto& [bare, given] :
       {std::pair{"RANK", names.rank}, std::pair{"WORLD_SIZE", names.size}}) {
    if (!is_set(bare) || !is_set(given) || read_variable(bare) == read_variable(given)) continue;
    if (is_set("RANK") && is_set("LOCAL_RANK") && read_variable("WORLD_SIZE") != "1") {
      return launcher_kind::variables;
    }
    call.refuse_launch(bare, text(bare, " is ", quoted(*read_variable(bare)), " but ", given,
                                  " is ", quoted(*read_variable(given)), "; unset ", bare,
                                  ", or set LOCKSTEP_LAUNCHER to variables or ", names.name));
  }
  return outer;
}

/// Fills in what Slurm gives as lists, which must agree with each other and with the world size.
LOCKSTEP_LAZY
LOCKSTEP_COLD void read_slurm_step(const call_info& call, world_description& world) {
  constexpr const char* tasks_name = "SLURM_STEP_TASKS_PER_NODE";
  const std::vector<std::string> nodes = read_step_nodes(call);
  if (world.master_address.empty() && !nodes.empty()) world.master_address = nodes.front();
  const std::vector<int> tasks = read_tasks_per_node(call);
  if (tasks.empty()) return;
  std::int64_t total = 0;
  for (const int count : tasks) total += count;
  if (total != world.size || (!nodes.empty() && nodes.size() != tasks.size())) {
    call.refuse_launch(tasks_name, text(tasks_name, " puts ", total, " tasks on ", tasks.size(),
                                        " nodes, but SLURM_STEP_NUM_TASKS is ", world.size,
                                        " and SLURM_STEP_NODELIST names ", nodes.size(),
                                        "; leave these variables as srun sets them"));
  }
  world.node_rank = read_number(call, "SLURM_NODEID", 0, static_cast<int>(tasks.size()) - 1);
  if (world.node_rank) world.local_size = tasks[static_cast<std::size_t>(*world.node_rank)];
  // In a heterogeneous step, a node's id is not its place in the lists.
  for (std::size_t node = 0; node < nodes.size(); ++node) {
    if (nodes[node] == read_variable("SLURMD_NODENAME")) world.local_size = tasks[node];
  }
}

LOCKSTEP_LAZY
LOCKSTEP_COLD std::string read_master_address(const call_info& call) {
  std::string_view address = read_variable("MASTER_ADDR").value_or("");
  if (address.starts_with('[') && address.ends_with(']')) {
    address = address.substr(1, address.size() - 2);
  }
  if (is_set("MASTER_ADDR") && !is_host_name(address)) {
    call.refuse_launch("MASTER_ADDR", text("MASTER_ADDR is ", quoted(*read_variable("MASTER_ADDR")),
                                           "; give one host name or IP address, without a port"));
  }
  return std::string(address);
}

LOCKSTEP_LAZY
std::optional<int> read_master_port(const call_info& call) {
  return read_number(call, "MASTER_PORT", 0, 65535);
}

/// The part of the job's identity that the user can set, under any launcher.
LOCKSTEP_LAZY
LOCKSTEP_COLD digest identity_of_job(const world_description& world) {
  return digest()
      .add(world.master_port.value_or(-1))
      .add(read_variable("LOCKSTEP_JOB").value_or(""));
}

/// Whether the innermost launcher is known, so that any other's variables come from outside it.
LOCKSTEP_LAZY
LOCKSTEP_COLD bool knows_innermost(launcher_kind chosen) {
  const launcher_kind outer = cluster_launcher();
  return chosen == launcher_kind::torchrun || chosen == launcher_kind::deepspeed ||
         outer == launcher_kind::open_mpi || outer == launcher_kind::mpich ||
         (chosen == launcher_kind::variables && is_set("RAY_RAYLET_PID"));
}

LOCKSTEP_LAZY
LOCKSTEP_COLD world_description read_world(const call_info& call, const launcher_variables& names) {
  world_description world{.launcher = names.kind};
  if (world.launcher == launcher_kind::none) {
    world.local_rank = 0;
    world.local_size = 1;
    return world;
  }
  const auto size = read_number(call, names.size, 1, most_ranks);
  const auto rank = read_number(call, names.rank, 0, size.value_or(most_ranks) - 1);
  if (!size || !rank) {
    const char* const missing = size ? names.rank : names.size;
    const std::string known = size   ? text(names.size, " is ", *size)
                              : rank ? text(names.rank, " is ", *rank)
                                     : text("LOCKSTEP_LAUNCHER is ", names.name);
    call.refuse_launch(missing, text(known, " but ", missing, " is not set; set both, or neither"));
  }
  world.rank = *rank;
  world.size = *size;
  world.node_rank = read_number(call, names.node_rank, 0, world.size - 1);
  if (world.size > 1) {
    world.master_address = read_master_address(call);
    world.master_port = read_master_port(call);
  }
  if (world.launcher == launcher_kind::slurm) {
    read_slurm_step(call, world);
  } else {
    world.local_size = read_number(call, local_size_variable(world.launcher), 1, world.size);
  }
  // Trainers on Ray put the GPU's index in LOCAL_RANK.
  const bool is_gpu_index = std::string_view(names.local_rank) == "LOCAL_RANK" &&
                            world.launcher != launcher_kind::torchrun &&
                            world.launcher != launcher_kind::deepspeed;
  const int local_ranks = world.local_size.value_or(world.size);
  world.local_rank = read_number(call, names.local_rank, 0,
                                 std::max(local_ranks, is_gpu_index ? most_local_ranks : 0) - 1);
  if (world.local_size == world.size && world.node_rank > 0) {
    call.refuse_launch(names.node_rank,
                       text(names.node_rank, " is ", *world.node_rank, " but ",
                            local_size_variable(world.launcher), " puts all ", world.size,
                            " ranks on one machine; leave both as the launcher sets them"));
  }
  digest job = identity_of_job(world);
  for (const char* name : names.job) job.add(read_variable(name).value_or(""));
  world.job = job.value();
  return world;
}

LOCKSTEP_LAZY
LOCKSTEP_COLD world_description describe_world(const call_info& call) {
  launcher_variables names = variables_of(choose_launcher(call));
  if (is_set("LOCKSTEP_LAUNCHER")) return read_world(call, names);
  if (is_numbered_again(names.kind)) {
    // Beside a copy of the launcher's rank, a LOCAL_RANK of 0 or -1 is some script's default.
    const bool is_default = read_variable("RANK") == read_variable(names.rank) &&
                            parse_number(*read_variable("LOCAL_RANK"), -1, 0);
    names.rank = "RANK";
    if (!is_default) names.local_rank = "LOCAL_RANK";
  }
  world_description world = read_world(call, names);
  if (world.size == 1 && !knows_innermost(names.kind)) require_alone(call);
  if (world.size > 1 && names.kind == launcher_kind::slurm && !is_numbered_again(names.kind)) {
    refuse_step_shell(call, world.size);
  }
  return world;
}

}  // namespace detail

LOCKSTEP_LAZY_DEFINITION
std::string_view name_of(launcher_kind launcher) noexcept {
  return detail::variables_of(launcher).name;
}

LOCKSTEP_LAZY_DEFINITION
world_description describe_world(call_site site) {
  return detail::describe_world({"describe_world", site});
}

}  // namespace lockstep
