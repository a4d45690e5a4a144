// What implementation.hpp and implementation.cuh compile of comm/. See detail/instances.inl.

#if LOCKSTEP_HOST_INSTANCES

// Joining a job.
#include "lockstep/comm/detail/connect/impl.hpp"

// Checking another library's collectives.
#include "lockstep/comm/detail/call_checker/impl.hpp"

// Communicators, their groups, and the run functions.
#include "lockstep/comm/detail/communicator/impl.hpp"
#include "lockstep/comm/detail/flight_trace/impl.hpp"
#include "lockstep/comm/detail/run/processes.hpp"
#include "lockstep/comm/detail/run/threads.hpp"
#include "lockstep/comm/detail/split/impl.hpp"
#include "lockstep/comm/detail/transport/external/transport.hpp"

namespace lockstep {

// Joining a job.
LOCKSTEP_INSTANTIATE(connect<>);
LOCKSTEP_INSTANTIATE(connect_as<>);
LOCKSTEP_INSTANTIATE(detail::run_connected<>);

// Checking another library's collectives.
LOCKSTEP_INSTANTIATE(detail::make_checker<>);

// Communicators, their groups, and the run functions.
LOCKSTEP_INSTANTIATE(barrier<>);
LOCKSTEP_INSTANTIATE(split<>);
LOCKSTEP_INSTANTIATE(flight_trace<>);
LOCKSTEP_INSTANTIATE(write_flight_trace<>);
LOCKSTEP_INSTANTIATE(detail::run_on_threads<>);
LOCKSTEP_INSTANTIATE(detail::run_on_processes<>);
LOCKSTEP_INSTANTIATE(detail::connect_external<>);

}  // namespace lockstep

#endif
