extern ls::cpu_executor exec;
extern per_token<float> rewards, values, out;
extern per_token<bool> mask;

void with_a_preset() {
#include "docs/guide/trainers.md.1"
}
