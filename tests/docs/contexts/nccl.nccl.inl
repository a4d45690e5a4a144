cudaStream_t make_stream();
extern std::vector<ls::any_view> buffers;
extern ls::device_view<float, ax::batch, ax::seq> advantages;
extern ls::device_view<bool, ax::batch, ax::seq> mask;

void step() {
#include "docs/guide/nccl.md.1"
}

void overlap(ls::cuda_executor& compute, ls::cuda_executor& side, ls::communicator& comm,
             cudaEvent_t gradients_ready) {
#include "docs/guide/nccl.md.2"
}
