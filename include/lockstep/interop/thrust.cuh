// Lets `as_view` take Thrust's vectors. A device or universal vector gives a `device_view`.
#pragma once

#include "lockstep/interop/detail/thrust_adapter.cuh"
#include "lockstep/tensor/as_view.hpp"
