extern ls::cpu_executor exec;
extern ls::view<const float, ax::batch, ax::vocab> logits;
extern per_row<std::int64_t> sequence_ids, next;
extern per_row<float> logprobs;
extern int position;

void draw() {
#include "docs/guide/sampling.md.1"
}
