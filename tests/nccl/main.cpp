// Every test forks its ranks, so this process must never touch CUDA: a child counts the GPUs.
#define DOCTEST_CONFIG_IMPLEMENT
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

/// Usage: lockstep_nccl_tests --test-suite=NAME GPUS [simulator]
int main(int argc, char** argv) {
  constexpr int skipped = 77;
  const long needed = argc > 2 ? std::strtol(argv[2], nullptr, 10) : 1;
  if (::fork() == 0) {
    int devices = 0;
    ::_exit(cudaGetDeviceCount(&devices) == cudaSuccess && devices >= needed ? 0 : 1);
  }
  if (int status = 0; ::wait(&status) < 0 || status != 0) {
    std::printf("This needs %ld GPU(s).\n", needed);
    return skipped;
  }
  if (argc > 3 && std::string_view(argv[3]) == "simulator" &&
      ::dlsym(RTLD_DEFAULT, "gpusimHostPointer") == nullptr) {
    std::puts("This needs a stand-in for NCCL that can be made to fail.");
    return skipped;
  }
  return doctest::Context(argc, argv).run();
}
