extern per_token<float> rewards, values, advantages;
extern per_token<bool> mask;

void step() {
#include "README.md.1"
}
