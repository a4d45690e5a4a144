set(remedy "Install it (Debian: libopenmpi-dev), or set MPI_HOME.")

# A launcher's package can bring the compiler wrapper without the headers. FindMPI would then stop
# the whole configuration, even for an optional component.
set(wrapper ${MPI_CXX_COMPILER})
if(NOT wrapper)
  unset(wrapper)
  find_program(wrapper mpicxx NO_CACHE PATH_SUFFIXES bin HINTS ${MPI_HOME} ENV MPI_HOME ${MPI_ROOT} ENV MPI_ROOT)
endif()
if(wrapper AND NOT TARGET MPI::MPI_CXX)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${wrapper} -E -x c++ -include mpi.h /dev/null
                  OUTPUT_QUIET ERROR_VARIABLE complaint)
  if(complaint MATCHES "mpi\\.h'?:? (No such file|file not found)")
    set(problem "lockstep::mpi needs MPI's development package: ${wrapper} finds no mpi.h. ${remedy}")
    return()
  endif()
endif()

# MPI's C interface is all that lockstep calls.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3.0 QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  set(problem "lockstep::mpi needs MPI 3.0 or later. ${remedy}")
  return()
endif()
set(libraries MPI::MPI_CXX)
