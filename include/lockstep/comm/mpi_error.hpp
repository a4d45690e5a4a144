// The error for a failed call into MPI. This header does not need <mpi.h>.
#pragma once

#include "lockstep/core/detail/error_codec.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep {

/// MPI refused a call, or reported a fault.
class LOCKSTEP_SHARED mpi_error : public error {
 public:
  using error::error;
  int status = 0;  ///< MPI's error code. The standard fixes `MPI_SUCCESS` at 0.

 private:
  friend void for_each_field(mpi_error& e, auto& visit) { visit(e.status); }
  static inline detail::registered_error registration{detail::codec_of<mpi_error>()};
};

}  // namespace lockstep
