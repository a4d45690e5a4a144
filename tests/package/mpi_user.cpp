// A user's file that links only if the component brings both lockstep and MPI.
#include <mpi.h>

#include <lockstep/core/version.hpp>

int main() {
  int is_initialized = 0;
  return MPI_Initialized(&is_initialized);
}
