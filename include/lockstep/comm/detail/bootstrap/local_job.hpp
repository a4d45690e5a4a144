// The identity of a job whose ranks all share this machine, which names its Unix rendezvous.
#pragma once

#include <cstdint>

#include "lockstep/comm/detail/bootstrap/unix_socket.hpp"
#include "lockstep/launch/detail/launcher/impl.hpp"

namespace lockstep::detail {

struct local_job {
  int rank = 0;
  int size = 1;
  int master_port = 0;
  std::int64_t id = 0;  ///< Tells apart jobs that were given the same port.
};

/// The job's identity on this machine. MPICH's launcher has no job id, but each of its ranks
/// inherits a socket from the one proxy that started them here.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::int64_t local_job_id(const world_description& world) {
  const auto socket = parse_number(read_variable("PMI_FD").value_or(""), 0, INT32_MAX);
  if (world.launcher != launcher_kind::mpich || world.master_port || !socket) return world.job;
  return digest().add(world.job).add(credentials_of_peer(*socket).pid).value();
}

/// Refuses a job that nothing would tell apart from the user's next one.
LOCKSTEP_LAZY
LOCKSTEP_COLD void require_identity(const call_info& call, const world_description& world) {
  if (world.launcher != launcher_kind::variables || world.master_port || is_set("LOCKSTEP_JOB")) {
    return;
  }
  call.refuse_launch("MASTER_PORT",
                     "MASTER_PORT is not set; give every rank the same number, "
                     "and no other job on this machine (that port is not opened)");
}

/// For a world that is all on this machine.
LOCKSTEP_LAZY
LOCKSTEP_COLD local_job describe_local_job(const call_info& call, const world_description& world) {
  if (world.size == 1) return {};
  if (world.size > most_local_ranks) {
    const char* const name = variables_of(world.launcher).size;
    call.refuse_launch(name, text(*name == '\0' ? "the size" : name, " is ", world.size,
                                  "; one machine can hold at most ", most_local_ranks, " ranks"));
  }
  require_identity(call, world);
  return {world.rank, world.size, world.master_port.value_or(0), local_job_id(world)};
}

}  // namespace lockstep::detail
