// The calls of 0.2.0 on a device, and what it added to nccl.cuh. This file only has to compile.
#include <lockstep/nccl.cuh>

#include "calls_0_2.hpp"

using device_views = as_views<ls::device>;
template void every_call_of_0_2(ls::cuda_executor&, ls::communicator&, operands<device_views>&,
                                list_operands<device_views>&);

void attach_both(ls::worker_pool& pool, ls::rollout_worker& worker, ls::call_site site) {
  ls::nccl::attach(pool);
  ls::nccl::attach(worker, site);
}
