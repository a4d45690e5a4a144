// mpi.hpp as a user of 0.1.0 wrote for it. This file only has to compile.
// The header brings mpi.h and lockstep.hpp with it.
#include <lockstep/mpi.hpp>
#include <type_traits>

namespace ls = lockstep;

static_assert(std::is_convertible_v<ls::mpi_error*, ls::error*>);
static_assert(std::is_same_v<decltype(ls::mpi_error::status), int>);

void train(ls::communicator& comm);  // NOLINT(misc-use-internal-linkage)

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const ls::call_site site = {};
  // It is one plain function, so a program can take its address.
  const auto connect = &ls::mpi::connect;
  ls::communicator comm = connect(MPI_COMM_WORLD, {}, site);
  comm = ls::mpi::connect(MPI_COMM_WORLD);
  comm = ls::mpi::connect(MPI_COMM_SELF, {.timeout = 60});
  try {
    ls::mpi::run(MPI_COMM_WORLD, train);
    ls::mpi::run(MPI_COMM_WORLD, &train, {.timeout = 60});
    ls::mpi::run(MPI_COMM_WORLD, [](ls::communicator& world) { ls::barrier(world); }, {}, site);
  } catch (const ls::mpi_error& cause) {
    if (cause.status == MPI_SUCCESS) throw ls::mpi_error("again");
    MPI_Abort(MPI_COMM_WORLD, cause.status);
  }
  return MPI_Finalize();
}
