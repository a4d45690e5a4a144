// What implementation.hpp and implementation.cuh compile of comm/. See detail/instances.inl.

namespace lockstep {}  // namespace lockstep
