#include <cstdio>

void train(ls::communicator& comm);

#include "docs/mpi.md.1"
