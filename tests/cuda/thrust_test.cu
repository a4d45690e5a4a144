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
  CHECK_REFUSED(ls::shape_error, (ls::as_view<ax::batch, ax::seq>(mask, 2, 4)), "(batch=2, seq=4)",
                "holds 6 elements");
}
