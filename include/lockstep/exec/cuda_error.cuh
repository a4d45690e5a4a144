// The error for a failed call into the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include "lockstep/core/error.hpp"

namespace lockstep {

/// The CUDA runtime refused a call.
class LOCKSTEP_SHARED cuda_error : public error {
 public:
  using error::error;
  cudaError_t status = cudaSuccess;
};

}  // namespace lockstep
