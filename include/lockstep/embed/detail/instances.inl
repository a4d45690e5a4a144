// What implementation.hpp and implementation.cuh compile of embed/. See detail/instances.inl.

#include "lockstep/embed/detail/embed/impl.hpp"
#include "lockstep/embed/detail/indices/impl.hpp"
#include "lockstep/embed/detail/position_ids/impl.hpp"
#include "lockstep/embed/detail/preflight/impl.hpp"
#include "lockstep/embed/detail/sharded_embed/impl.hpp"

namespace lockstep {

LOCKSTEP_INSTANTIATE(embed<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(embed_grad<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(sharded_embed<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(sharded_embed_grad<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(position_ids<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(preflight<LOCKSTEP_EXECUTOR>);

#if LOCKSTEP_HOST_INSTANCES
LOCKSTEP_INSTANTIATE(detail::check_and_copy<>);
template void preflight_report::throw_findings<>(call_site) const;
#endif

}  // namespace lockstep
