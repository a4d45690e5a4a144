// lockstep with `cuda_executor`. Header-only, it brings the kernels and so needs a .cu file. Under
// LOCKSTEP_SEPARATE_COMPILATION it holds only declarations, which a host compiler takes too.
#pragma once

#include "lockstep/exec/cuda_executor.cuh"
#include "lockstep/lockstep.hpp"

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/detail/cuda_kernels.cuh"
#endif
