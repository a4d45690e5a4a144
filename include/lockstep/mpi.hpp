// lockstep over MPI. Link the CMake target lockstep::mpi. See docs/guide/mpi.md for its limits.
#pragma once

#include "lockstep/comm/detail/transport/mpi/c_api.hpp"
#include "lockstep/comm/mpi_error.hpp"
#include "lockstep/comm/rank_body.hpp"
#include "lockstep/lockstep.hpp"

namespace lockstep::mpi {

/// A communicator for the ranks of `comm`, all of which call this. The program starts and finalises
/// MPI, and may go on using `comm` for itself. `MPI_Finalize` leaves any group that is still open.
[[nodiscard]] inline communicator connect(MPI_Comm comm, const communicator_options& options = {},
                                          call_site site = call_site::here());

/// Runs `body` with the communicator of `connect`. If it throws or aborts, the other ranks learn
/// the reason, and this call throws it.
template <rank_body Body>
void run(MPI_Comm comm, Body&& body, const communicator_options& options = {},
         call_site site = call_site::here());

}  // namespace lockstep::mpi

// In both modes, since implementation.hpp does not depend on MPI.
#include "lockstep/detail/mpi/impl.hpp"
