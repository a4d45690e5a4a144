extern ls::cpu_executor exec;
extern ls::communicator world;
extern per_token<bool> mask;
extern per_token<float> rewards, values, advantages, logprobs, old_logprobs, grad;
extern ls::policy_stats stats;

void step() {
#include "docs/guide/context-parallel.md.1"
}
