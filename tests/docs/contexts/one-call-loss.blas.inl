extern ls::cpu_executor exec;
extern per_token<std::int64_t> ids;
extern per_token<bool> mask;
extern per_token<float> logprobs, old_logprobs, advantages;
extern per_token_vectors<ax::feature> hidden, grad_hidden;
extern ls::view<float, ax::vocab, ax::feature> weight, grad_weight;
extern ls::token_count count;
extern ls::policy_stats stats;

void step() {
#include "docs/guide/one-call-loss.md.2"
}
