extern ls::cpu_executor exec;
extern per_token<float> logprobs, old_logprobs, advantages, grad;
extern per_token<bool> mask;
extern decltype(ls::count_tokens(exec, ls::local, {.mask = mask})) count;
extern ls::loss_stats stats;

#include "docs/guide/custom-loss.md.1"

void step() {
#include "docs/guide/custom-loss.md.2"
}
