// What implementation.hpp and implementation.cuh compile of exec/. See detail/instances.inl.

#if LOCKSTEP_HOST_INSTANCES
#include "lockstep/exec/detail/cpu/impl.hpp"

namespace lockstep {

template detail::cpu_engine cpu_executor::make_engine<>(const cpu_options&, call_site);
template void detail::cpu_engine::destroy_unless_inherited<>(thread_pool*) noexcept;
template void detail::cpu_engine::run_ranges<>(std::int64_t, int, range_function, const void*);

}  // namespace lockstep
#else
#include "lockstep/exec/detail/cuda/impl.cuh"

namespace lockstep::detail {

LOCKSTEP_INSTANTIATE(make_cuda_engine<>);

}  // namespace lockstep::detail
#endif
