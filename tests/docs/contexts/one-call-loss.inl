#include <lockstep/rl/custom_loss.hpp>

extern ls::cpu_executor exec;
extern per_token<std::int64_t> ids;
extern per_token<bool> mask;
extern per_token<float> logprobs, old_logprobs, ref_logprobs, entropy, advantages;
extern per_token_vectors<ax::vocab> logits;
extern ls::token_count count;
extern ls::policy_stats stats;

#include "docs/guide/one-call-loss.md.3"

void steps() {
#include "docs/guide/one-call-loss.md.1"
#include "docs/guide/one-call-loss.md.4"
}
