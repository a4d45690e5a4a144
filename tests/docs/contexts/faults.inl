extern ls::communicator comm;
void train(ls::communicator& comm);

void trace() {
#include "docs/faults.md.1"
}
