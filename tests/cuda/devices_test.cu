// An executor on a device that is not the current one. These tests need two devices.
#include "cuda/device.cuh"

TEST_CASE("an executor keeps to its stream's device, and refuses memory on another") {
  const on_device first(ls::dtype::i32, {1, 3}, {0, 1, 1});
  CUDA_OK(cudaSetDevice(1));
  {
    gpu second;
    const on_device mask(ls::dtype::i32, {1, 3}, {0, 1, 1});
    CUDA_OK(cudaSetDevice(0));
    CHECK(second.exec.device() == 1);
    CHECK_REFUSED(ls::argument_error, ls::position_ids(second.exec, {first, mask}),
                  "mask is on device 0", "stream is on device 1");
    CHECK(ls::count_tokens(second.exec, ls::local, {.mask = mask}).tokens() == 2);
  }
  int current = -1;
  CUDA_OK(cudaGetDevice(&current));
  CHECK(current == 0);
}
