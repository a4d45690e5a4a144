extern ls::cpu_executor exec;
extern per_token<std::int64_t> ids;
extern per_token<bool> mask;
extern per_token<float> logprobs, grad;
extern per_token<double> saved;
extern per_token_vectors<ax::feature> hidden, grad_hidden;
extern ls::view<float, ax::vocab, ax::feature> weight, grad_weight;

void forward_and_back() {
#include "docs/guide/linear.md.1"
}
