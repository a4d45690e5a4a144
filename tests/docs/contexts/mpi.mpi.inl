#include <cstdio>

void train(ls::communicator& comm);

#include "docs/guide/mpi.md.1"
