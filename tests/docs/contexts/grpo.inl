extern ls::cpu_executor exec;
extern ls::communicator comm;
extern int eos;
extern per_token<std::int64_t> responses;
extern per_token<bool> mask;
extern per_token<float> logprobs, old_logprobs, ref_logprobs, grad;
extern per_row<float> scores, advantages;
extern per_row<std::int64_t> prompt_ids;
extern ls::policy_stats stats;

void step() {
#include "docs/guide/grpo.md.1"
}
