extern cudaStream_t stream;
extern const ls::bf16* pointer;
extern int b, t;
extern ls::device_view<std::int64_t, ax::batch, ax::seq> ids;
extern ls::device_view<bool, ax::batch, ax::seq> mask;
extern ls::device_view<float, ax::batch, ax::seq> logprobs;

void score() {
#include "docs/guide/cuda.md.1"
}
