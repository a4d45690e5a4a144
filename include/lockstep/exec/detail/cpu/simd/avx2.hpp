// The AVX2 primitives under lanes.inl.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>

#include "lockstep/exec/detail/cpu/simd/common.hpp"

#define LOCKSTEP_TARGET __attribute__((target("avx2,fma,f16c,popcnt")))

namespace lockstep::detail::inline LOCKSTEP_BUILD::avx2 {

inline constexpr int width = 8;
using part = __m256;
using part_bits = std::uint32_t __attribute__((vector_size(32)));
using part_wide = std::uint64_t __attribute__((vector_size(32)));
using part_flags = __m256;

LOCKSTEP_PART_OP part unfused(part x) {
  __asm__("" : "+x"(x));
  return x;
}
LOCKSTEP_PART_OP part splat(float x) { return _mm256_set1_ps(x); }
LOCKSTEP_PART_OP part fused(part a, part b, part c) { return _mm256_fmadd_ps(a, b, c); }
LOCKSTEP_PART_OP part root(part x) { return _mm256_sqrt_ps(x); }
LOCKSTEP_PART_OP part larger(part a, part b) { return _mm256_max_ps(a, b); }
LOCKSTEP_PART_OP part smaller(part a, part b) { return _mm256_min_ps(a, b); }
LOCKSTEP_PART_OP part times_exp2(part x, part /*n*/, part biased) {
  return unfused(x * part(part_bits(biased) << 23));
}
LOCKSTEP_PART_OP part_bits one_of_8(const std::uint32_t* table, part_bits index) {
  const __m256i entries = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(table));
  return part_bits(_mm256_permutevar8x32_epi32(entries, __m256i(index)));
}
LOCKSTEP_PART_OP part_wide multiply_low_words(part_wide a, part_wide b) {
  return part_wide(_mm256_mul_epu32(__m256i(a), __m256i(b)));
}

LOCKSTEP_PART_OP part_flags less(part a, part b) { return _mm256_cmp_ps(a, b, _CMP_LT_OQ); }
LOCKSTEP_PART_OP part_flags differ(part a, part b) { return _mm256_cmp_ps(a, b, _CMP_NEQ_UQ); }
LOCKSTEP_PART_OP part_flags both(part_flags a, part_flags b) { return _mm256_and_ps(a, b); }
LOCKSTEP_PART_OP part_flags either(part_flags a, part_flags b) { return _mm256_or_ps(a, b); }
LOCKSTEP_PART_OP part_flags flags_from(unsigned bits) {
  const part_bits lane_bits = {1, 2, 4, 8, 16, 32, 64, 128};
  return part_flags((lane_bits & bits) == lane_bits);
}
LOCKSTEP_PART_OP part choose(part_flags f, part yes, part no) {
  // Where a side is 0, this becomes one operation that is cheaper than a blend.
  if ((__builtin_constant_p(yes[0]) && yes[0] == 0) || (__builtin_constant_p(no[0]) && no[0] == 0))
    return part((part_bits(f) & part_bits(yes)) | (~part_bits(f) & part_bits(no)));
  return _mm256_blendv_ps(no, yes, f);
}
LOCKSTEP_PART_OP unsigned bits_of(part_flags f) {
  return static_cast<unsigned>(_mm256_movemask_ps(f));
}

template <int Lanes>
LOCKSTEP_PART_OP part slide(part low, part high) {
  const auto middle = __m256i(_mm256_permute2f128_ps(low, high, 0x21));
  if constexpr (Lanes < 4) return part(_mm256_alignr_epi8(middle, __m256i(low), 4 * Lanes));
  return part(_mm256_alignr_epi8(__m256i(high), middle, 4 * (Lanes % 4)));
}

LOCKSTEP_PART_OP __m128i load_16_bytes(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}
LOCKSTEP_PART_OP __m256i load_32_bytes(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
template <stores Mode>
LOCKSTEP_PART_OP void store_16_bytes(void* to, __m128i x) {
  if constexpr (Mode == stores::streaming) return _mm_stream_si128(static_cast<__m128i*>(to), x);
  _mm_storeu_si128(static_cast<__m128i*>(to), x);
}

LOCKSTEP_PART_OP part load_if(part_flags f, const float* from) {
  return _mm256_maskload_ps(from, __m256i(f));
}
LOCKSTEP_PART_OP void store_if(part_flags f, float* to, part x) {
  _mm256_maskstore_ps(to, __m256i(f), x);
}
LOCKSTEP_PART_OP part_bits load_halves(const void* from) {
  return part_bits(_mm256_cvtepu16_epi32(load_16_bytes(from)));
}
template <stores Mode>
LOCKSTEP_PART_OP void store_halves(void* to, part_bits x) {
  store_16_bytes<Mode>(to, _mm_packus_epi32(_mm256_castsi256_si128(__m256i(x)),
                                            _mm256_extracti128_si256(__m256i(x), 1)));
}
LOCKSTEP_PART_OP part load_f16(const f16* from) { return _mm256_cvtph_ps(load_16_bytes(from)); }
template <stores Mode>
LOCKSTEP_PART_OP void store_f16(f16* to, part x) {
  store_16_bytes<Mode>(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
LOCKSTEP_PART_OP void stream_part(float* to, part x) { _mm256_stream_ps(to, x); }

LOCKSTEP_PART_OP unsigned nonzero_8(const std::byte* from) {
  const __m128i zeros = _mm_cmpeq_epi8(load_16_bytes(from), _mm_setzero_si128());
  return static_cast<unsigned>(_mm_movemask_epi8(zeros)) ^ 0xffffU;
}
LOCKSTEP_PART_OP unsigned nonzero_32(const std::byte* from, std::uint32_t significant) {
  const int low = _mm256_movemask_ps(part((part_bits(load_32_bytes(from)) & significant) == 0));
  const int high =
      _mm256_movemask_ps(part((part_bits(load_32_bytes(from + 32)) & significant) == 0));
  return static_cast<unsigned>(low | high << 8) ^ 0xffffU;
}
/// Packing saturates, so what is not zero stays so.
LOCKSTEP_PART_OP __m256i pack_16_words(const std::byte* from, std::uint32_t significant) {
  return _mm256_packs_epi32(__m256i(part_bits(load_32_bytes(from)) & significant),
                            __m256i(part_bits(load_32_bytes(from + 32)) & significant));
}
LOCKSTEP_PART_OP std::uint64_t zeros_of_32_words(const std::byte* from, std::uint32_t significant) {
  const __m256i bytes = _mm256_permutevar8x32_epi32(
      _mm256_packs_epi16(pack_16_words(from, significant), pack_16_words(from + 64, significant)),
      _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  return static_cast<unsigned>(_mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, __m256i{})));
}
LOCKSTEP_PART_OP std::uint64_t nonzero_32_word(const std::byte* from, std::uint32_t significant) {
  return ~(zeros_of_32_words(from, significant) | zeros_of_32_words(from + 128, significant) << 32);
}
LOCKSTEP_PART_OP unsigned nonzero_64(const std::byte* from) {
  int zeros = 0;
  for (int i = 0; i < 4; ++i, from += 32) {
    zeros |= _mm256_movemask_pd(__m256d(load_32_bytes(from) == 0)) << 4 * i;
  }
  return static_cast<unsigned>(zeros) ^ 0xffffU;
}

#include "lockstep/exec/detail/cpu/simd/lanes.inl"

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD::avx2

#undef LOCKSTEP_TARGET
#endif
