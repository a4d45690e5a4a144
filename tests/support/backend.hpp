// Where the shared test bodies run: on the CPU, or with LOCKSTEP_TEST_ON_CUDA on a device.
#pragma once

#if defined(LOCKSTEP_TEST_ON_CUDA)
#include "cuda/backend.hpp"
#else
#include <lockstep/exec/cpu_executor.hpp>
#include <lockstep/tensor/tensor.hpp>
#include <memory>

using test_space = lockstep::host;
using test_executor = lockstep::cpu_executor;
template <class T, class... Axes>
using owned = lockstep::tensor<T, Axes...>;
template <class T>
using operand_allocator = std::allocator<T>;

inline test_executor default_executor() { return test_executor(); }

inline test_executor executor_with_threads(int threads) {
  return test_executor({.threads = threads});
}
#endif

inline constexpr bool on_host = test_space::value == lockstep::memory_space::host;

#if defined(LOCKSTEP_TEST_FLUSHES)
inline constexpr bool flushes_subnormals = true;
#else
inline constexpr bool flushes_subnormals = false;
#endif

template <class T, class... Axes>
using borrowed = lockstep::basic_view<T, test_space, Axes...>;
