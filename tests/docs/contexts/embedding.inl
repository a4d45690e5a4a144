extern ls::cpu_executor exec;
extern per_token<bool> attention_mask, mask;
extern per_token<std::int64_t> positions, prompts;
extern ls::view<const float, ax::position, ax::feature> table;
extern per_token_vectors<ax::feature> hidden;

void look_up() {
#include "docs/guide/embedding.md.1"
}

void preflight() {
#include "docs/guide/embedding.md.2"
}
