// What implementation.cuh compiles of nccl.cuh.

#include "lockstep/detail/nccl/impl.cuh"

namespace lockstep {

template decltype(nccl::attach<>) nccl::attach<>;
template decltype(nccl::connect<>) nccl::connect<>;
template decltype(detail::run_with_nccl<>) detail::run_with_nccl<>;

}  // namespace lockstep
