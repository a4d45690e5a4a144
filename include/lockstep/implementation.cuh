// All that lockstep.hpp, cuda.cuh and nccl.cuh only declare under LOCKSTEP_SEPARATE_COMPILATION.
// Include it in one .cu file of a program. See docs/guide/compile-once.md.
//
//   LOCKSTEP_DEVICE_ONLY  leaves out implementation.hpp, for a .cpp file to compile.
//   LOCKSTEP_NO_NCCL      leaves out NCCL, which is otherwise compiled if <nccl.h> is found.
#pragma once

#include "lockstep/detail/separate_mode.hpp"

#if !defined(LOCKSTEP_DEVICE_ONLY)
#include "lockstep/implementation.hpp"
#endif

#include "lockstep/cuda.cuh"
#include "lockstep/detail/cuda_kernels.cuh"

#define LOCKSTEP_EXECUTOR cuda_executor
#define LOCKSTEP_HOST_INSTANCES 0
#include "lockstep/detail/instances.inl"

#if !defined(LOCKSTEP_NO_NCCL) && __has_include(<nccl.h>)
#include "lockstep/detail/nccl/instances.inl"
#endif
