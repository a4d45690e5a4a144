// What implementation.hpp and implementation.cuh compile of launch/. See detail/instances.inl.

namespace lockstep {}  // namespace lockstep
