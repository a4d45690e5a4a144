// The linker's --wrap sends these calls here.
#include "cuda/runtime_calls.hpp"

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>

namespace {
std::atomic<int> calls = 0;
}  // namespace

int costly_runtime_calls() { return calls; }

// NOLINTBEGIN(*-identifier*, *-internal-linkage): the linker sets these names.
extern "C" {
cudaError_t __real_cudaMalloc(void** block, std::size_t bytes);
cudaError_t __real_cudaFree(void* block);
cudaError_t __real_cudaStreamSynchronize(cudaStream_t stream);

cudaError_t __wrap_cudaMalloc(void** block, std::size_t bytes) {
  ++calls;
  return __real_cudaMalloc(block, bytes);
}
cudaError_t __wrap_cudaFree(void* block) {
  ++calls;
  return __real_cudaFree(block);
}
cudaError_t __wrap_cudaStreamSynchronize(cudaStream_t stream) {
  ++calls;
  return __real_cudaStreamSynchronize(stream);
}
}
// NOLINTEND(*-identifier*, *-internal-linkage)
