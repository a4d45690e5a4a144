// What implementation.hpp and implementation.cuh compile of reduce/. See detail/instances.inl.

#include "lockstep/reduce/detail/agreement/impl.hpp"
#include "lockstep/reduce/detail/async/impl.hpp"
#include "lockstep/reduce/detail/coalesced/impl.hpp"
#include "lockstep/reduce/detail/coalesced_plan/impl.hpp"
#include "lockstep/reduce/detail/collectives/impl.hpp"
#include "lockstep/reduce/detail/gather/impl.hpp"
#include "lockstep/reduce/detail/metrics/impl.hpp"
#include "lockstep/reduce/detail/moments/impl.hpp"
#include "lockstep/reduce/detail/norm/impl.hpp"
#include "lockstep/reduce/detail/rebalance/impl.hpp"
#include "lockstep/reduce/detail/scatter/impl.hpp"
#include "lockstep/reduce/detail/send/impl.hpp"
#include "lockstep/reduce/detail/uneven/impl.hpp"

namespace lockstep {

LOCKSTEP_INSTANTIATE(all_reduce<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(reduce<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(broadcast<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(all_gather<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(gather<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(reduce_scatter<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(scatter<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(all_to_all<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(send<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(receive<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(masked_moments<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(gradient_norm<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(clip_gradient_norm<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(clip_gradients<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(detail::pad_erased<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(detail::gather_rows_erased<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(detail::exchange_rows<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(all_reduce_async<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(broadcast_async<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(all_gather_async<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(reduce_scatter_async<LOCKSTEP_EXECUTOR>);

// A coalesced call, blocking and asynchronous, on a list and on a plan.
#define LOCKSTEP_INSTANTIATE_ON(name, operand)                                              \
  template void name(LOCKSTEP_EXECUTOR&, communicator&, const operand&, const name##_args&, \
                     call_site);                                                            \
  template pending name##_async(LOCKSTEP_EXECUTOR&, communicator&, const operand&,          \
                                const name##_args&, call_site)
LOCKSTEP_INSTANTIATE_ON(all_reduce_coalesced, tensor_list);
LOCKSTEP_INSTANTIATE_ON(all_reduce_coalesced, coalesced_plan);
LOCKSTEP_INSTANTIATE_ON(broadcast_coalesced, tensor_list);
LOCKSTEP_INSTANTIATE_ON(broadcast_coalesced, coalesced_plan);
LOCKSTEP_INSTANTIATE_ON(all_gather_coalesced, tensor_list);
LOCKSTEP_INSTANTIATE_ON(all_gather_coalesced, coalesced_plan);
LOCKSTEP_INSTANTIATE_ON(reduce_scatter_coalesced, tensor_list);
LOCKSTEP_INSTANTIATE_ON(reduce_scatter_coalesced, coalesced_plan);
#undef LOCKSTEP_INSTANTIATE_ON

#if LOCKSTEP_HOST_INSTANCES
LOCKSTEP_INSTANTIATE(agree_on_steps<>);
LOCKSTEP_INSTANTIATE(minibatches<>);
LOCKSTEP_INSTANTIATE(count_ranks<>);
LOCKSTEP_INSTANTIATE(require_equal<>);
LOCKSTEP_INSTANTIATE(reduce_metrics<>);
LOCKSTEP_INSTANTIATE(balance_by_count<>);
LOCKSTEP_INSTANTIATE(balance_by_tokens<>);
LOCKSTEP_INSTANTIATE(detail::comparable_text<std::int64_t>);
LOCKSTEP_INSTANTIATE(detail::comparable_text<std::uint64_t>);
LOCKSTEP_INSTANTIATE(detail::comparable_text<double>);
LOCKSTEP_INSTANTIATE(detail::comparable_text<std::string_view>);
template coalesced_plan::coalesced_plan(const communicator&, const tensor_list&,
                                        const coalesced_plan_options&, call_site);
#endif

}  // namespace lockstep
