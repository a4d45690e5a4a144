extern ls::cpu_executor exec;
extern ls::communicator comm;
extern per_token<float> advantages, logprobs, old_logprobs, grad;
extern per_token<bool> mask, step_mask;

void a_call() {
#include "docs/guide/concepts.md.1"
}

void a_step() {
#include "docs/guide/concepts.md.2"
}
