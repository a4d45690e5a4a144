// What implementation.hpp and implementation.cuh compile of comm/. See detail/instances.inl.

#if LOCKSTEP_HOST_INSTANCES

// Joining a job.
// CONNECT INCLUDES

// Communicators, their groups, and the run functions.
#include "lockstep/comm/detail/communicator/impl.hpp"

namespace lockstep {

// Joining a job.
// CONNECT INSTANCES

// Communicators, their groups, and the run functions.
LOCKSTEP_INSTANTIATE(barrier<>);

}  // namespace lockstep

#endif
