// What implementation.hpp and implementation.cuh compile of embed/. See detail/instances.inl.

namespace lockstep {}  // namespace lockstep
