extern ls::cpu_executor exec;
extern ls::view<const float, ax::batch, ax::vocab> next_logits;
extern per_token_vectors<ax::vocab> logits;
extern per_row<std::int64_t> sequence_ids;
extern ls::view<std::int64_t, ax::batch, ax::seq> ids;
extern ls::view<float, ax::batch, ax::seq> old_logprobs;
extern ls::view<int, ax::batch, ax::seq, ax::choice> kept, top_ids;
extern ls::view<float, ax::batch, ax::seq, ax::choice> top_logprobs, top_grad;
extern per_token<float> mask, logprobs, grad;
extern per_token<double> saved;
extern int t;

void over_kept_sets() {
#include "docs/guide/token-lists.md.1"
}

void at_given_tokens() {
#include "docs/guide/token-lists.md.2"
}
