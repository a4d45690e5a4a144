// Thrust's vectors and CUDA's 16-bit types as operands.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <thrust/universal_vector.h>

#include <cmath>
#include <lockstep/interop/thrust.cuh>

#include "cuda/device.cuh"

TEST_CASE_FIXTURE(gpu, "Thrust's vectors lend views in their own memory space") {
  thrust::host_vector<int> given = {0, 1, 1, 1, 0, 1};
  const thrust::device_vector<int> mask = given;
  thrust::device_vector<int> positions = given;
  CUDA_OK(cudaDeviceSynchronize());
  ls::position_ids(exec, {.mask = ls::as_view<ax::batch, ax::seq>(mask, 2, 3),
                          .positions = ls::as_view<ax::batch, ax::seq>(positions, 2, 3)});
  exec.synchronize();
  CHECK(values_of(thrust::host_vector<int>(positions)) == numbers{0, 0, 1, 0, 0, 1});

  static_assert(std::is_same_v<decltype(ls::as_view<ax::flat>(mask, 6)),
                               ls::device_view<const int, ax::flat>>);
  static_assert(std::is_same_v<decltype(ls::as_view<ax::flat>(given, 6)), ls::view<int, ax::flat>>);
  static_assert(std::is_same_v<decltype(ls::as_view<ax::flat>(
                                   std::declval<thrust::universal_vector<int>&>())),
                               ls::device_view<int, ax::flat>>);
  CHECK(ls::as_view<ax::flat>(mask).data() == thrust::raw_pointer_cast(mask.data()));
  CHECK_REFUSED(ls::shape_error, (ls::as_view<ax::batch, ax::seq>(mask, 2, 4)), "(batch=2, seq=4)",
                "holds 6 elements");
}

TEST_CASE_TEMPLATE("CUDA's 16-bit types are elements", Half, __half, __nv_bfloat16) {
  static_assert(ls::dtype_of<const __half> == ls::dtype::f16);
  static_assert(ls::dtype_of<__nv_bfloat16> == ls::dtype::bf16);
  gpu device;
  const std::vector<Half> given = {Half(1.0F), Half(3.0F)};
  const thrust::device_vector<Half> logits(given.begin(), given.end());
  const thrust::device_vector<int> tokens = std::vector<int>{1};
  thrust::device_vector<float> logprobs = std::vector<float>{0};
  CUDA_OK(cudaDeviceSynchronize());
  ls::token_logprobs(device.exec, ls::as_view<ax::batch, ax::seq, ax::vocab>(logits, 1, 1, 2),
                     {.tokens = ls::as_view<ax::batch, ax::seq>(tokens, 1, 1),
                      .logprobs = ls::as_view<ax::batch, ax::seq>(logprobs, 1, 1)});
  device.exec.synchronize();
  CHECK_CLOSE(thrust::host_vector<float>(logprobs)[0], -std::log1p(std::exp(-2.0)));
}
