extern ls::cpu_executor exec;
extern ls::communicator comm;
extern int eos;
extern per_token<std::int64_t> responses, numbers, positions;
extern per_token<bool> mask, written_by_model, attention_mask;
extern per_token<float> logprobs, old_logprobs, grad;
extern per_row<float> scores, advantages;
extern per_row<std::int64_t> lengths, prompt_ids, rollout_ids, rollout_tokens, cu_seqlens;
extern per_row<bool> ended;
extern ls::policy_stats stats;

void step() {
#include "docs/guide/multi-turn.md.1"
#include "docs/guide/multi-turn.md.2"
#include "docs/guide/multi-turn.md.3"
}
