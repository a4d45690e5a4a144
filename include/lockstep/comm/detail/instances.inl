// What implementation.hpp and implementation.cuh compile of comm/. See detail/instances.inl.

#if LOCKSTEP_HOST_INSTANCES

// Joining a job.
#include "lockstep/comm/detail/connect/impl.hpp"

// Communicators, their groups, and the run functions.
#include "lockstep/comm/detail/communicator/impl.hpp"

namespace lockstep {

// Joining a job.
LOCKSTEP_INSTANTIATE(connect<>);
LOCKSTEP_INSTANTIATE(connect_as<>);
LOCKSTEP_INSTANTIATE(detail::run_connected<>);

// Communicators, their groups, and the run functions.
LOCKSTEP_INSTANTIATE(barrier<>);

}  // namespace lockstep

#endif
