// The error for a failed call into MPI. This header does not need <mpi.h>.
#pragma once

#include "lockstep/core/error.hpp"

namespace lockstep {

/// MPI refused a call, or reported a fault.
class LOCKSTEP_SHARED mpi_error : public error {
 public:
  using error::error;
  int status = 0;  ///< MPI's error code. The standard fixes `MPI_SUCCESS` at 0.
};

}  // namespace lockstep
