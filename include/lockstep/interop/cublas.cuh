// A matrix product for the linear log-probs, by cuBLAS, which the program links itself.
#pragma once

#include <cublas_v2.h>

#include "lockstep/exec/cuda_error.cuh"
#include "lockstep/rl/detail/matrix_product/blas.hpp"
#include "lockstep/rl/matrix_product.hpp"

namespace lockstep {

/// A `product_function` for f32, bf16 and f16 on a device, summed in f32 under the handle's math
/// mode. It borrows the handle, which must be for the executor's device, and leaves its stream and
/// pointer mode as they were.
class cublas_product {
 public:
  explicit cublas_product(cublasHandle_t handle) noexcept : handle_(handle) {}

  void operator()(const matrix_product& product) const {
    using namespace detail;
    const call_info call{"cublas_product", product.site};
    if (product.left.space() != memory_space::device)
      call.refuse("weight", "in host memory", "use cblas_product");
    const blas_call blas = blas_call::of(call, product);
    cudaStream_t their_stream = nullptr;
    cublasPointerMode_t their_mode = CUBLAS_POINTER_MODE_HOST;
    require(call, cublasGetStream(handle_, &their_stream));
    require(call, cublasGetPointerMode(handle_, &their_mode));
    // Setting a stream, even the same one, would drop a workspace that the program has given.
    auto* const stream = static_cast<cudaStream_t>(product.stream);
    if (stream != their_stream) require(call, cublasSetStream(handle_, stream));
    require(call, cublasSetPointerMode(handle_, CUBLAS_POINTER_MODE_HOST));
    const float one = 1;
    const float kept = product.accumulate ? 1 : 0;
    // cuBLAS is column-major, so it is asked for the transpose: right^T * left^T.
    const cublasStatus_t status = cublasGemmEx(
        handle_, form(blas.right_form), form(blas.left_form), blas.columns, blas.rows, blas.depth,
        &one, blas.right->data(), type_of(*blas.right), blas.right_form.leading, blas.left->data(),
        type_of(*blas.left), blas.left_form.leading, &kept, product.out.data(),
        type_of(product.out), blas.out_leading, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    require(call, cublasSetPointerMode(handle_, their_mode));
    if (stream != their_stream) require(call, cublasSetStream(handle_, their_stream));
    require(call, status);
  }

 private:
  static cublasOperation_t form(const detail::blas_matrix& matrix) noexcept {
    return matrix.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  }

  static cudaDataType_t type_of(const any_view& matrix) noexcept {
    if (matrix.type() == dtype::f32) return CUDA_R_32F;
    return matrix.type() == dtype::bf16 ? CUDA_R_16BF : CUDA_R_16F;
  }

  static void require(const detail::call_info& call, cublasStatus_t status) {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw call.make<cuda_error>(
        detail::text("cuBLAS failed: ", cublasGetStatusString(status),
                     "; give a live handle that was made on the executor's device"));
  }

  cublasHandle_t handle_;
};

}  // namespace lockstep
