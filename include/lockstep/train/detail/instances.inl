// What implementation.hpp and implementation.cuh compile of train/. See detail/instances.inl.

#include "lockstep/train/detail/adamw/impl.hpp"
#include "lockstep/train/detail/checkpoint/impl.hpp"
#include "lockstep/train/detail/digest/impl.hpp"
#include "lockstep/train/detail/flat_parameters/impl.hpp"
#include "lockstep/train/detail/gradient_reducer/impl.hpp"
#include "lockstep/train/detail/rollout_workers/kernels.hpp"
#include "lockstep/train/detail/safetensors/impl.hpp"

#if LOCKSTEP_HOST_INSTANCES
#include "lockstep/train/detail/checkpoint/load.hpp"
#include "lockstep/train/detail/checkpoint/save.hpp"
#include "lockstep/train/detail/rollout_workers/pool/impl.hpp"
#include "lockstep/train/detail/rollout_workers/worker/impl.hpp"
#include "lockstep/train/detail/safetensors/host.hpp"
#endif

namespace lockstep {

template flat_parameters::flat_parameters(LOCKSTEP_EXECUTOR&, const named_tensors&,
                                          const flat_parameters_options&, call_site);
template flat_parameters::flat_parameters(LOCKSTEP_EXECUTOR&, const std::vector<parameter_spec>&,
                                          const flat_parameters_options&, call_site);
LOCKSTEP_INSTANTIATE(detail::make_adamw<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(weight_digest<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(check_replicas<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(save_safetensors<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(load_safetensors<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(save_checkpoint<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(load_checkpoint<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(detail::make_reducer<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(detail::kernels_for<LOCKSTEP_EXECUTOR>);

#if LOCKSTEP_HOST_INSTANCES
LOCKSTEP_INSTANTIATE(list_safetensors<>);
LOCKSTEP_INSTANTIATE(detail::save_file<>);
LOCKSTEP_INSTANTIATE(detail::load_file<>);
LOCKSTEP_INSTANTIATE(detail::save_folder<>);
LOCKSTEP_INSTANTIATE(detail::load_folder<>);
LOCKSTEP_INSTANTIATE(detail::make_worker_pool<>);
LOCKSTEP_INSTANTIATE(detail::make_rollout_worker<>);
template std::size_t flat_parameters::index_of<>(std::string_view, call_site) const;
template const any_view& flat_parameters::weight<>(std::string_view, call_site) const;
template const any_view& flat_parameters::gradient<>(std::string_view, call_site) const;
#endif

}  // namespace lockstep
