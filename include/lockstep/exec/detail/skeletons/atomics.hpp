// Updates of a word that several threads of a GPU may make at once. They order no other memory. On
// the CPU they are plain, so there the word must belong to one thread.
#pragma once

#include <cstdint>

#include "lockstep/core/detail/portable.hpp"

namespace lockstep::detail {

LOCKSTEP_FORMULA void atomic_store(float& word, float value) noexcept {
#if defined(__CUDA_ARCH__)
  atomicExch(&word, value);
#else
  word = value;
#endif
}

/// Returns the word as it was.
LOCKSTEP_FORMULA float atomic_add(float& word, float addend) noexcept {
#if defined(__CUDA_ARCH__)
  return atomicAdd(&word, addend);
#else
  const float before = word;
  word += addend;
  return before;
#endif
}

LOCKSTEP_FORMULA void atomic_min(std::int32_t& word, std::int32_t value) noexcept {
#if defined(__CUDA_ARCH__)
  atomicMin(&word, value);
#else
  word = lesser(word, value);
#endif
}

/// Writes `value` if the word is `expected`. Returns the word as it was.
LOCKSTEP_FORMULA std::int32_t compare_and_swap(std::int32_t& word, std::int32_t expected,
                                               std::int32_t value) noexcept {
#if defined(__CUDA_ARCH__)
  return atomicCAS(&word, expected, value);
#else
  const std::int32_t before = word;
  if (before == expected) word = value;
  return before;
#endif
}

}  // namespace lockstep::detail
