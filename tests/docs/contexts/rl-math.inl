extern ls::cpu_executor exec;
extern ls::communicator comm;
extern ls::adaptive_kl_controller controller;
extern per_token<float> logprobs, old_logprobs, ref_logprobs, grad;
extern per_token<float> rewards, values, advantages, returns;
extern per_token<bool> mask;
extern per_token<std::int64_t> ids;
extern per_token_vectors<ax::vocab> logits;
extern per_row<float> scores;

void step() {
#include "docs/guide/rl-math.md.1"
}
