# MPI's C interface is all that lockstep calls.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3.0 QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  set(problem "lockstep::mpi needs MPI 3.0 or later. Install it (Debian: libopenmpi-dev), or set MPI_HOME.")
  return()
endif()
set(libraries MPI::MPI_CXX)
