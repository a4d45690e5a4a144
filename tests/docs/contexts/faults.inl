extern ls::communicator comm;
void train(ls::communicator& comm);

void trace() {
#include "docs/guide/faults.md.1"
}
