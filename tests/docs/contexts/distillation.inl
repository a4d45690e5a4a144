extern ls::cpu_executor exec;
extern ls::product_function product;
extern ls::token_count count;
extern ls::loss_stats stats;
extern per_token<bool> mask;
extern per_token<float> losses, weights;
extern per_token<double> saved;
extern per_token_vectors<ax::vocab> logits, teacher_logits;
extern per_token_vectors<ax::choice> own, top_logprobs;
extern ls::view<std::int64_t, ax::batch, ax::seq, ax::choice> top_tokens;
extern per_token_vectors<ax::feature> hidden, teacher_hidden, grad_hidden;
extern ls::view<float, ax::vocab, ax::feature> weight, teacher_weight, grad_weight;

void distil() {
#include "docs/guide/distillation.md.1"
#include "docs/guide/distillation.md.2"
#include "docs/guide/distillation.md.3"
}
