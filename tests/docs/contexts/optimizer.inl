#include <algorithm>
#include <cmath>
#include <lockstep/train.hpp>

extern ls::cpu_executor exec;
extern ls::communicator comm;
extern ls::gradient_reducer reducer;
extern double rate;

void built_in() {
#include "docs/guide/optimizer.md.1"
}

void your_own() {
#include "docs/guide/optimizer.md.2"
}
