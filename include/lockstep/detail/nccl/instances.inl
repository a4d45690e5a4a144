// What implementation.cuh compiles of nccl.cuh.

#include "lockstep/detail/nccl/impl.cuh"

namespace lockstep {

template void nccl::attach<>(communicator&, const nccl_options&, call_site);
template void nccl::attach<>(worker_pool&, call_site);
template void nccl::attach<>(rollout_worker&, call_site);
template decltype(nccl::connect<>) nccl::connect<>;
template decltype(detail::run_with_nccl<>) detail::run_with_nccl<>;

}  // namespace lockstep
