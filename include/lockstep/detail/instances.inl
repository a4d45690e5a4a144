// Instantiates every function that separate compilation leaves undefined. It is included once for
// each executor, which LOCKSTEP_EXECUTOR names. LOCKSTEP_HOST_INSTANCES is 1 for the CPU's, and
// guards the functions that take no executor.

// For a function that is not overloaded. An overload needs its signature written out.
#define LOCKSTEP_INSTANTIATE(...) template decltype(__VA_ARGS__) __VA_ARGS__

#include "lockstep/comm/detail/instances.inl"
#include "lockstep/core/detail/instances.inl"
#include "lockstep/embed/detail/instances.inl"
#include "lockstep/exec/detail/instances.inl"
#include "lockstep/launch/detail/instances.inl"
#include "lockstep/pack/detail/instances.inl"
#include "lockstep/reduce/detail/instances.inl"
#include "lockstep/rl/detail/instances.inl"
#include "lockstep/tensor/detail/instances.inl"
#include "lockstep/train/detail/instances.inl"

#undef LOCKSTEP_INSTANTIATE
#undef LOCKSTEP_EXECUTOR
#undef LOCKSTEP_HOST_INSTANCES
