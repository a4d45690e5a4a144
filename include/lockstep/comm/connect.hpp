// Joins the job that a launcher started, and returns its communicator.
#pragma once

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/options.hpp"
#include "lockstep/comm/rank_body.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/launch/launcher.hpp"

namespace lockstep {

/// Joins the ranks that a launcher started: torchrun, DeepSpeed, Accelerate, Open MPI, MPICH or
/// Slurm. Without a launcher, the result is a world of one.
///
/// On one machine the ranks share memory, and need no port; docs/guide/launching.md says when one
/// is opened. Several machines connect over TCP to MASTER_ADDR. One rank on each relays for the
/// others, and its communicator's destructor waits for the ranks that still need it.
///
/// Throws `launch_error` for a contradictory environment or a rendezvous that refuses this rank,
/// and `timeout_error`, naming the missing ranks, at the deadline.
LOCKSTEP_LAZY
[[nodiscard]] communicator connect(const communicator_options& options = {},
                                   call_site site = call_site::here());

/// `connect` for a world that the caller describes, as from `world_from_hosts` or a scheduler of
/// its own. All ranks must give the same `size` and `job`, and two jobs on one machine different
/// ones. Throws `argument_error` for a description that contradicts itself.
LOCKSTEP_LAZY
[[nodiscard]] communicator connect_as(const world_description& world,
                                      const communicator_options& options = {},
                                      call_site site = call_site::here());

/// Runs `body` with the communicator of `connect`. If it throws or aborts, the other ranks learn
/// the reason, and this call throws it.
template <rank_body Body>
void run(Body&& body, const communicator_options& options = {}, call_site site = call_site::here());

}  // namespace lockstep

#include "lockstep/comm/detail/connect/wrappers.hpp"
#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/comm/detail/connect/impl.hpp"
#endif
