// What implementation.hpp and implementation.cuh compile of launch/. See detail/instances.inl.

#include "lockstep/launch/detail/deepspeed_world/impl.hpp"
#include "lockstep/launch/detail/devices/impl.hpp"
#include "lockstep/launch/detail/hostfile/impl.hpp"
#include "lockstep/launch/detail/hostfile_world/impl.hpp"
#include "lockstep/launch/detail/hosts/impl.hpp"
#include "lockstep/launch/detail/launcher/impl.hpp"
#include "lockstep/launch/detail/slurm_lists/impl.hpp"

#if LOCKSTEP_HOST_INSTANCES
namespace lockstep {

LOCKSTEP_INSTANTIATE(choose_gpu<>);
LOCKSTEP_INSTANTIATE(decode_world_info<>);
LOCKSTEP_INSTANTIATE(describe_world<>);
LOCKSTEP_INSTANTIATE(expand_node_list<>);
LOCKSTEP_INSTANTIATE(parse_hostfile<>);
LOCKSTEP_INSTANTIATE(place_ranks<>);
LOCKSTEP_INSTANTIATE(read_hostfile<>);
LOCKSTEP_INSTANTIATE(require_own_gpus<>);
LOCKSTEP_INSTANTIATE(select_hosts<>);
LOCKSTEP_INSTANTIATE(world_from_hosts<>);
template std::string_view name_of<>(launcher_kind) noexcept;

}  // namespace lockstep
#endif
