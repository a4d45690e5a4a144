#include <array>

extern ls::cpu_executor exec;
extern ls::communicator comm;
extern ls::tensor<ls::bf16, ax::position, ax::feature> rope_cache;
extern ls::tensor<float, ax::feature> running_mean;
extern ls::tensor<std::int64_t> step_count;
extern per_token<bool> mask;
extern per_token<std::int64_t> padded;
extern ls::view<std::int64_t, ax::token> tokens;
extern per_row<std::int32_t> cu_seqlens;

void round_trip() {
#include "docs/guide/packing.md.1"
}

void rows() {
#include "docs/guide/packing.md.2"
}
