#include <lockstep/cuda.cuh>
#include <lockstep/interop/cublas.cuh>

#include "support/linear_case.hpp"
#include "support/product_forms.hpp"

TEST_CASE("linear log-probs over cuBLAS, whose handle is left as it was") {
  cublasHandle_t handle = nullptr;
  REQUIRE(cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS);
  REQUIRE(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE) == CUBLAS_STATUS_SUCCESS);
  const ls::cublas_product product(handle);
  for (const ls::dtype type : {ls::dtype::f32, ls::dtype::bf16, ls::dtype::f16}) {
    for (int seed = 0; seed < 30; ++seed) check_linear_layer(seed, product, type, true, 400);
    check_product_forms(
        [&](const ls::matrix_product& work) {
          product(work);
          EXPECT(cudaDeviceSynchronize() == cudaSuccess);
        },
        type);
  }
  cudaStream_t stream = cudaStreamPerThread;
  cublasPointerMode_t mode = CUBLAS_POINTER_MODE_HOST;
  CHECK((cublasGetStream(handle, &stream) == CUBLAS_STATUS_SUCCESS && stream == nullptr));
  CHECK((cublasGetPointerMode(handle, &mode) == CUBLAS_STATUS_SUCCESS &&
         mode == CUBLAS_POINTER_MODE_DEVICE));
  CHECK(cublasDestroy(handle) == CUBLAS_STATUS_SUCCESS);
}
