// What lockstep needs of the compiler, and the few macros that every folder uses.
#pragma once

#include "lockstep/core/version.hpp"

// The compiler would go on after an #error, and print thousands more. A missing file stops it.
#if __cplusplus < 202002L
#include "lockstep needs C++20: pass -std=c++20, or link the CMake target lockstep::lockstep"
#elif !defined(__cpp_exceptions) && !defined(__CUDA_ARCH__)
#include "lockstep reports errors as exceptions: compile this file without -fno-exceptions"
#endif

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "lockstep's exact sums and NaN checks need IEEE arithmetic: add -fno-fast-math for this file"
#elif defined(__clang__) && defined(__x86_64__) && !defined(__CUDACC__)
// clang has no macro for the parts of -ffast-math, but under them it refuses this pragma.
#pragma float_control(except, on, push)  // Sums need IEEE arithmetic: add -fno-fast-math.
#pragma float_control(pop)
#endif

#define LOCKSTEP_INLINE __attribute__((always_inline)) inline
#define LOCKSTEP_INLINE_LAMBDA __attribute__((always_inline))
#define LOCKSTEP_COLD __attribute__((cold, noinline)) inline
// For symbols that need one instance in a process, even among libraries with hidden visibility.
#define LOCKSTEP_SHARED __attribute__((visibility("default")))

// Code that the CPU and the GPU share. It may call only its own kind and <cmath>: nvcc does not let
// a kernel use the rest of the standard library, even where that is constexpr.
#if defined(__CUDACC__)
#define LOCKSTEP_PORTABLE __host__ __device__
#else
#define LOCKSTEP_PORTABLE
#endif
#if defined(__CUDA_ARCH__)
#define LOCKSTEP_CALLED_ON_HOST
#else
#define LOCKSTEP_CALLED_ON_HOST __attribute__((noinline))  // A kernel has no stack for a call.
#endif
#define LOCKSTEP_FORMULA LOCKSTEP_PORTABLE LOCKSTEP_INLINE

// The inline namespace of the kernels and their callers. A target attribute adds to the command
// line, so without it the linker could keep an "AVX2" kernel from a file built for AVX-512.
// Types that users hold stay outside, so that they can cross between such files.
#if defined(__AVX512F__)
#define LOCKSTEP_BUILD built_for_avx512
#elif defined(__AVX2__)
#define LOCKSTEP_BUILD built_for_avx2
#else
#define LOCKSTEP_BUILD built_for_any
#endif

// The inline namespace of the functions that implementation.hpp compiles. When they are compiled
// once, files with any -march must agree on their names.
#if defined(LOCKSTEP_SEPARATE_COMPILATION)
#define LOCKSTEP_ABI compiled_once
#else
#define LOCKSTEP_ABI LOCKSTEP_BUILD
#endif

// A compiler instantiates all that a plain inline function uses, even if nothing calls it. A
// template costs only its parsing until it is used, so larger functions and classes are dummy
// templates. A caller that is no template instantiates all of its callees again.
#define LOCKSTEP_LAZY template <class = void>
// For the definition of what was declared LOCKSTEP_LAZY, which may not repeat the default.
#define LOCKSTEP_LAZY_DEFINITION template <class>
// LOCKSTEP_LAZY for a function that only reports an error. It is never inlined, and the compiler
// spends little on the paths that lead to it.
#define LOCKSTEP_LAZY_COLD \
  LOCKSTEP_LAZY            \
  [[gnu::cold, gnu::noinline]]
