cudaStream_t make_stream();
extern std::vector<ls::any_view> buffers;
extern ls::device_view<float, ax::batch, ax::seq> advantages;
extern ls::device_view<bool, ax::batch, ax::seq> mask;

void step() {
#include "docs/nccl.md.1"
}
