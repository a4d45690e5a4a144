extern ls::cpu_executor exec;
extern per_token<std::int64_t> ids;
extern ls::communicator tensor_parallel;
extern int first;
extern per_token<float> logprobs;
extern per_token<double> saved;
extern per_token_vectors<ax::vocab> own_logits;

void sharded() {
#include "docs/guide/linear.md.2"
}
