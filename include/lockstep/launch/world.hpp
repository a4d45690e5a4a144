// A world whose ranks all share this machine.
#pragma once

#include <cstdint>

#include "lockstep/launch/launcher.hpp"
#include "lockstep/launch/local_socket.hpp"

namespace lockstep::detail {

struct world_info {
  int rank = 0;
  int size = 1;
  int master_port = 0;
  std::int64_t job = 0;  ///< Tells apart jobs that were given the same port.
};

/// The job's identity on this machine. Hydra has no job id, but each of its ranks inherits a socket
/// from the one proxy that started them here.
inline std::int64_t local_job(const world_description& world) {
  const auto socket = parse_number(read_variable("PMI_FD").value_or(""), 0, INT32_MAX);
  if (world.launcher != launcher_kind::mpich || world.master_port || !socket) return world.job;
  return digest().add(world.job).add(credentials_of_peer(*socket).pid).value();
}

/// Refuses a job that nothing would tell apart from the user's next one.
inline void require_identity(const context& call, const world_description& world) {
  if (world.master_port || is_set("LOCKSTEP_JOB") || world.launcher == launcher_kind::open_mpi ||
      world.launcher == launcher_kind::mpich || world.launcher == launcher_kind::slurm) {
    return;
  }
  call.refuse_launch("MASTER_PORT",
                     "MASTER_PORT is not set; give every rank the same number, "
                     "and no other job on this machine (that port is not opened)");
}

/// Throws `launch_error` if the launcher's ranks span machines.
inline world_info read_world(const context& call) {
  const world_description world = describe_world(call);
  if (world.size == 1) return {};
  const char* const size_name = variables_of(world.launcher).size;
  if (world.local_size.value_or(world.size) != world.size) {
    const char* const name = local_size_variable(world.launcher);
    call.refuse_launch(
        name, text(name, " puts ", *world.local_size, " here but ", size_name, " is ", world.size,
                   "; shared memory joins one machine only, so run every rank on one"));
  }
  if (world.size > most_local_ranks) {
    call.refuse_launch(size_name,
                       text(size_name, " is ", world.size, "; one machine can hold at most ",
                            most_local_ranks, " ranks"));
  }
  require_identity(call, world);
  return {world.rank, world.size, world.master_port.value_or(0), local_job(world)};
}

}  // namespace lockstep::detail
