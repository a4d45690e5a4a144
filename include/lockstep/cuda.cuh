// lockstep with `cuda_executor`. Include it in .cu files; the others can include lockstep.hpp.
#pragma once

#include "lockstep/exec/cuda_executor.cuh"
#include "lockstep/lockstep.hpp"

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/detail/cuda_kernels.cuh"
#endif
