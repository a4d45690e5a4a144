// What implementation.hpp and implementation.cuh compile of reduce/. See detail/instances.inl.

namespace lockstep {}  // namespace lockstep
