// Carries out a `matrix_product` as one call of `cublasGemmEx`.
#pragma once

#include <cublas_v2.h>

#include "lockstep/exec/cuda_error.cuh"
#include "lockstep/rl/detail/matrix_product/blas.hpp"
#include "lockstep/rl/matrix_product.hpp"

namespace lockstep::detail {

inline cublasOperation_t cublas_operation(const blas_matrix& matrix) noexcept {
  return matrix.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

inline cudaDataType_t cublas_type(const any_view& matrix) noexcept {
  if (matrix.type() == dtype::f32) return CUDA_R_32F;
  return matrix.type() == dtype::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

inline void require_cublas(const call_info& call, cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw call.make<cuda_error>(text("cuBLAS failed: ", cublasGetStatusString(status),
                                   "; give a live handle that was made on the executor's device"));
}

inline void multiply_by_cublas(cublasHandle_t handle, const matrix_product& product) {
  const call_info call{"cublas_product", product.site};
  if (product.left.space() != memory_space::device)
    call.refuse("weight", "in host memory", "use cblas_product");
  const blas_call blas = blas_call::of(call, product);
  cudaStream_t their_stream = nullptr;
  cublasPointerMode_t their_mode = CUBLAS_POINTER_MODE_HOST;
  require_cublas(call, cublasGetStream(handle, &their_stream));
  require_cublas(call, cublasGetPointerMode(handle, &their_mode));
  // Setting a stream, even the same one, would drop a workspace that the program has given.
  auto* const stream = static_cast<cudaStream_t>(product.stream);
  if (stream != their_stream) require_cublas(call, cublasSetStream(handle, stream));
  require_cublas(call, cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST));
  const float alpha = 1;
  const float beta = product.accumulate ? 1 : 0;
  // cuBLAS is column-major, so it is asked for the transpose: right^T * left^T.
  const cublasStatus_t status = cublasGemmEx(
      handle, cublas_operation(blas.right_form), cublas_operation(blas.left_form), blas.columns,
      blas.rows, blas.depth, &alpha, blas.right->data(), cublas_type(*blas.right),
      blas.right_form.leading, blas.left->data(), cublas_type(*blas.left), blas.left_form.leading,
      &beta, product.out.data(), cublas_type(product.out), blas.out_leading, CUBLAS_COMPUTE_32F,
      CUBLAS_GEMM_DEFAULT);
  require_cublas(call, cublasSetPointerMode(handle, their_mode));
  if (stream != their_stream) require_cublas(call, cublasSetStream(handle, their_stream));
  require_cublas(call, status);
}

}  // namespace lockstep::detail
