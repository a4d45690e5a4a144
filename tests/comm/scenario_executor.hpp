// What the scenarios run on: the current GPU where they are compiled as CUDA, else the CPU.
#pragma once

#ifdef __CUDACC__
#include <lockstep/cuda.cuh>
#include <lockstep/exec/detail/cuda/status.cuh>

using scenario_executor = lockstep::cuda_executor;
/// Its stream lasts as long as the process, which is one rank of one test.
inline scenario_executor make_scenario_executor() {
  cudaStream_t stream = nullptr;
  lockstep::detail::require_success({"test", {}}, "make a stream", cudaStreamCreate(&stream));
  return scenario_executor(stream);
}
#else
#include <lockstep/exec/cpu_executor.hpp>

using scenario_executor = lockstep::cpu_executor;
inline scenario_executor make_scenario_executor() { return scenario_executor({.threads = 1}); }
#endif
