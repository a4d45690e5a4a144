// What implementation.hpp and implementation.cuh compile of rl/. See detail/instances.inl.

// Along the vocabulary.
// VOCABULARY INCLUDES

// Advantages and rewards.
#include "lockstep/rl/detail/gae/impl.hpp"

// Losses and their statistics.
// LOSS INCLUDES

namespace lockstep {

// Along the vocabulary.
// VOCABULARY INSTANCES

// Advantages and rewards.
LOCKSTEP_INSTANTIATE(gae<LOCKSTEP_EXECUTOR>);
LOCKSTEP_INSTANTIATE(discounted_returns<LOCKSTEP_EXECUTOR>);

// Losses and their statistics.
// LOSS INSTANCES

}  // namespace lockstep
