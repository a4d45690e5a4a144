extern ls::cpu_executor exec;
extern ls::communicator comm;
extern per_row<float> scores;

void checkpoint() {
#include "docs/guide/state.md.1"
}
