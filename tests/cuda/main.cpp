// Runs the CUDA tests, or reports a skip if there are too few devices.
#define DOCTEST_CONFIG_IMPLEMENT
#include <cuda_runtime_api.h>
#include <doctest/doctest.h>

#include <cstdio>
#include <string_view>

int main(int argc, char** argv) {
  constexpr int skipped = 77;
  const int needed = argc > 1 && std::string_view(argv[1]).ends_with("devices_test.cu") ? 2 : 1;
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  if (status != cudaSuccess || devices < needed) {
    std::printf("This needs %d GPU(s), and there are %d (%s).\n", needed, devices,
                cudaGetErrorName(status));
    return skipped;
  }
  return doctest::Context(argc, argv).run();
}
