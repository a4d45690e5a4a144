extern per_token<float> rewards, values, advantages, logprobs, old_logprobs, grad;
extern per_token<bool> mask;
extern per_token<std::int64_t> ids;
extern per_token_vectors<ax::vocab> logits;

void step() {
#include "README.md.1"
}
