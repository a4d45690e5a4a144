// What implementation.hpp and implementation.cuh compile of pack/. See detail/instances.inl.

namespace lockstep {}  // namespace lockstep
