// The f32, bf16 or f16 elements of a 32-bit word, converted by the GPU's own instructions. Those
// give the values of core/half.hpp, but do not keep a NaN's sign and payload.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "lockstep/core/dtype.hpp"
#include "lockstep/exec/detail/cuda/lane.cuh"

namespace lockstep::detail {

/// `get(word, at)` widens one of its `count` elements. `join(first, last)` rounds and packs them.
template <class T>
struct real_word;

template <>
struct real_word<float> {
  static constexpr int count = 1;

  static LOCKSTEP_DEVICE float get(std::uint32_t word, int /*at*/) { return __uint_as_float(word); }
  static LOCKSTEP_DEVICE std::uint32_t join(float only, float /*same*/) {
    return __float_as_uint(only);
  }
};

template <class Pair>
struct paired_word {
  static constexpr int count = 2;

  static LOCKSTEP_DEVICE Pair pair_of(std::uint32_t word) {
    Pair pair;
    ::memcpy(static_cast<void*>(&pair), &word, sizeof word);
    return pair;
  }
  static LOCKSTEP_DEVICE std::uint32_t word_of(const Pair& pair) {
    std::uint32_t word = 0;
    ::memcpy(&word, static_cast<const void*>(&pair), sizeof word);
    return word;
  }
};

template <>
struct real_word<bf16> : paired_word<__nv_bfloat162> {
  static LOCKSTEP_DEVICE float get(std::uint32_t word, int at) {
    return __uint_as_float(at == 0 ? word << 16 : word & 0xffff0000U);
  }
  static LOCKSTEP_DEVICE std::uint32_t join(float low, float high) {
    return word_of(__floats2bfloat162_rn(low, high));
  }
};

template <>
struct real_word<f16> : paired_word<__half2> {
  static LOCKSTEP_DEVICE float get(std::uint32_t word, int at) {
    return at == 0 ? __low2float(pair_of(word)) : __high2float(pair_of(word));
  }
  static LOCKSTEP_DEVICE std::uint32_t join(float low, float high) {
    return word_of(__floats2half2_rn(low, high));
  }
};

/// `visit_real`, in a kernel.
template <class Visitor>
LOCKSTEP_DEVICE void visit_real_word(dtype type, const Visitor& visitor) {
  if (type == dtype::bf16) return visitor(real_word<bf16>{});
  if (type == dtype::f16) return visitor(real_word<f16>{});
  visitor(real_word<float>{});
}

LOCKSTEP_DEVICE double double_of(std::uint32_t low, std::uint32_t high) {
  return bit_cast<double>(std::uint64_t{high} << 32 | low);
}

}  // namespace lockstep::detail
