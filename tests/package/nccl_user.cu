// A user's file with the CPU, CUDA and NCCL. Without a GPU it must say so.
#include <cstdio>
#include <lockstep/nccl.cuh>
#include <string_view>

namespace ls = lockstep;
namespace ax = ls::axis;

int main() try {
  ls::cpu_executor cpu;
  ls::tensor<float, ax::batch, ax::seq> mask(1, 3);
  mask(0, 1) = 1;
  if (ls::count_tokens(cpu, ls::local, {.mask = mask}).tokens() != 1) return 1;
  ls::nccl::run([](ls::communicator& comm) {
    cudaStream_t stream = nullptr;
    void* block = nullptr;
    if (cudaStreamCreate(&stream) != cudaSuccess || cudaMalloc(&block, 4) != cudaSuccess) {
      return comm.abort("no stream or memory");
    }
    ls::cuda_executor exec(stream);
    ls::all_reduce(exec, comm, ls::device_view<float, ax::flat>(static_cast<float*>(block), 1));
    exec.synchronize();
  });
  return 0;
} catch (const ls::cuda_error& cause) {
  std::puts(cause.what());
  return std::string_view(cause.what()).find("count the GPUs") == std::string_view::npos;
}
