// The rule for when a process may run alone. Ranks that each took themselves for the whole job
// would train apart, with no error.
#pragma once

#include <cstdint>
#include <string_view>

#include "lockstep/core/detail/local_ranks.hpp"

namespace lockstep::detail {

/// A variable that shows a launcher once it is `least` or more, and the one that says how many
/// processes that launcher started; "" if it has none.
struct launcher_sign {
  const char* name;
  int least;
  const char* size;
};

inline constexpr launcher_sign launcher_signs[] = {
    {"PMI_ID", 0, ""},                           // Hydra with -pmi-port.
    {"PMIX_RANK", 0, "OMPI_APP_CTX_NUM_PROCS"},  // prterun, or MPI_Init of Open MPI 4 run alone.
    {"PALS_RANKID", 0, ""},
    {"ALPS_APP_PE", 0, ""},
    {"FLUX_TASK_RANK", 0, "FLUX_JOB_SIZE"},
    {"JSM_NAMESPACE_RANK", 0, "JSM_NAMESPACE_SIZE"},
    {"MV2_COMM_WORLD_RANK", 0, "MV2_COMM_WORLD_SIZE"},
    // These are also set for one process, by sbatch or by hand.
    {"SLURM_PROCID", 1, "WORLD_SIZE"},
    {"SLURM_LOCALID", 1, "WORLD_SIZE"},
    {"LOCAL_RANK", 1, "WORLD_SIZE"},
    {torchrun_local_size, 2, ""},
    {open_mpi_local_size, 2, ""},
    {mpich_local_size, 2, ""},
    {deepspeed_local_size, 2, "WORLD_SIZE"}};

/// Throws `launch_error` if a launcher has left a sign, and does not say that it started only one
/// process.
LOCKSTEP_LAZY
LOCKSTEP_COLD void require_alone(const call_info& call) {
  for (const launcher_sign& sign : launcher_signs) {
    const std::string_view value = read_variable(sign.name).value_or("");
    const bool is_sruns = std::string_view(sign.name) == "PMIX_RANK" &&
                          read_variable("PMIX_NAMESPACE").value_or("").starts_with("slurm.");
    if (!parse_number(value, sign.least, INT32_MAX) ||
        read_variable(is_sruns ? "SLURM_STEP_NUM_TASKS" : sign.size) == "1") {
      continue;
    }
    call.refuse_launch(
        "RANK",
        text(sign.name, " is ", quoted(value), ", but ",
             read_variable("RANK") ? "WORLD_SIZE is 1" : "RANK and WORLD_SIZE are not set",
             ": a launcher that lockstep cannot read may have started other ranks; set both "
             "for the whole job, use mpi::connect, or set LOCKSTEP_LAUNCHER to none to run "
             "alone"));
  }
}

}  // namespace lockstep::detail
