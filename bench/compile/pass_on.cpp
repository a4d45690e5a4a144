// A file that only passes a communicator on.
#include <lockstep/fwd.hpp>

void train_one_step(lockstep::communicator& comm, int step);

void train(lockstep::communicator& comm, int steps) {
  for (int step = 0; step < steps; ++step) train_one_step(comm, step);
}
