// A world for processes that no launcher describes, such as those that a loop over ssh starts.
#pragma once

#include "lockstep/launch/hosts.hpp"
#include "lockstep/launch/launcher.hpp"

namespace lockstep {

/// The world in which `rank` has the place that `place_ranks` gives it, for `connect_as`. The
/// master is MASTER_ADDR, else the first host. The job's identity covers every rank's host,
/// MASTER_PORT and LOCKSTEP_JOB. Throws `argument_error` for a rank that the pool lacks.
LOCKSTEP_LAZY
[[nodiscard]] world_description world_from_hosts(const host_pool& pool, int rank,
                                                 const place_ranks_args& args = {},
                                                 call_site site = call_site::here());

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/launch/detail/hostfile_world/impl.hpp"
#endif
