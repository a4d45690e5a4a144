// What implementation.hpp and implementation.cuh compile of reduce/. See detail/instances.inl.

#include "lockstep/reduce/detail/moments/impl.hpp"

namespace lockstep {

LOCKSTEP_INSTANTIATE(masked_moments<LOCKSTEP_EXECUTOR>);

}  // namespace lockstep
