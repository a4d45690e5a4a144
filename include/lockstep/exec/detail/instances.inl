// What implementation.hpp and implementation.cuh compile of exec/. See detail/instances.inl.

namespace lockstep {}  // namespace lockstep
