// The error for a failed call into the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include "lockstep/core/detail/error_codec.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep {

/// The CUDA runtime refused a call.
class LOCKSTEP_SHARED cuda_error : public error {
 public:
  using error::error;
  cudaError_t status = cudaSuccess;

 private:
  friend void for_each_field(cuda_error& e, auto& visit) { visit(e.status); }
  static inline detail::registered_error registration{detail::codec_of<cuda_error>()};
};

}  // namespace lockstep
