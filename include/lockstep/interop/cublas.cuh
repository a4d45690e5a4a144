// A matrix product for the linear log-probs, by cuBLAS, which the program links itself.
#pragma once

#include <cublas_v2.h>

#include "lockstep/exec/cuda_error.cuh"
#include "lockstep/interop/detail/cublas_call.cuh"
#include "lockstep/rl/matrix_product.hpp"

namespace lockstep {

/// A `product_function` for f32, bf16 and f16 on a device, summed in f32 under the handle's math
/// mode. It borrows the handle, which must be for the executor's device, and leaves its stream and
/// pointer mode as they were.
class cublas_product {
 public:
  explicit cublas_product(cublasHandle_t handle) noexcept : handle_(handle) {}

  void operator()(const matrix_product& product) const {
    detail::multiply_by_cublas(handle_, product);
  }

 private:
  cublasHandle_t handle_;
};

}  // namespace lockstep
