// All that lockstep.hpp, cuda.cuh and nccl.cuh only declare under LOCKSTEP_SEPARATE_COMPILATION.
// Include it in one .cu file of a program. See docs/compile-once.md.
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
#include "lockstep/exec/detail/cuda/impl.cuh"

#define LOCKSTEP_EXECUTOR cuda_executor
#define LOCKSTEP_HOST_INSTANCES 0
#include "lockstep/detail/instances.inl"

namespace lockstep::detail {

template decltype(make_cuda_engine<>) make_cuda_engine<>;

}  // namespace lockstep::detail

#if !defined(LOCKSTEP_NO_NCCL) && __has_include(<nccl.h>)
#include "lockstep/detail/nccl/impl.cuh"

namespace lockstep {

template decltype(nccl::attach<>) nccl::attach<>;
template decltype(nccl::connect<>) nccl::connect<>;
template decltype(detail::run_with_nccl<>) detail::run_with_nccl<>;

}  // namespace lockstep
#endif
