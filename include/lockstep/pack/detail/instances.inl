// What implementation.hpp and implementation.cuh compile of pack/. See detail/instances.inl.

#include "lockstep/pack/detail/buckets/impl.hpp"
#include "lockstep/pack/detail/documents/impl.hpp"
#include "lockstep/pack/detail/layout/impl.hpp"
#include "lockstep/pack/detail/pack/impl.hpp"
#include "lockstep/pack/detail/padding/impl.hpp"

namespace lockstep {

LOCKSTEP_INSTANTIATE(pack<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(unpack<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(row_offsets<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(document_offsets<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(remove_padding<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(restore_padding<LOCKSTEP_EXECUTOR>);

#if LOCKSTEP_HOST_INSTANCES
LOCKSTEP_INSTANTIATE(plan_buckets<>);
template pack_layout make_layout<void>(const tensor_list&, const layout_options&, call_site);
#endif

}  // namespace lockstep
