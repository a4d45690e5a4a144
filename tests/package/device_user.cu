// A user's CUDA file, built with nvcc's default flags. Without a GPU it must say so.
#include <cstdio>
#include <lockstep/cuda.cuh>
#include <string_view>

namespace ls = lockstep;
namespace ax = ls::axis;

int main() try {
  ls::cuda_executor exec(cudaStreamPerThread);
  void* block = nullptr;
  if (cudaMallocManaged(&block, 12) != cudaSuccess) return 1;
  auto* const floats = static_cast<float*>(block);
  floats[0] = floats[1] = 1;
  floats[2] = 0;
  const ls::device_view<float, ax::batch, ax::seq> mask(floats, 1, 3);
  return ls::count_tokens(exec, ls::local, {.mask = mask}).tokens() == 2 ? 0 : 1;
} catch (const ls::cuda_error& cause) {
  std::puts(cause.what());
  return std::string_view(cause.what()).find("or use a cpu_executor") == std::string_view::npos;
}
