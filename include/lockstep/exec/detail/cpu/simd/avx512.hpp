// The AVX-512 primitives under lanes.inl.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>

#include "lockstep/exec/detail/cpu/simd/common.hpp"

#define LOCKSTEP_TARGET \
  __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,popcnt")))

namespace lockstep::detail::inline LOCKSTEP_BUILD::avx512 {

inline constexpr int width = 16;
using part = __m512;
using part_bits = std::uint32_t __attribute__((vector_size(64)));
using part_wide = std::uint64_t __attribute__((vector_size(64)));
using part_flags = __mmask16;

// The unmasked forms of some intrinsics raise false "uninitialized" warnings in g++ 12.
inline constexpr __mmask16 all = 0xffff;

LOCKSTEP_PART_OP part unfused(part x) {
  __asm__("" : "+v"(x));
  return x;
}
LOCKSTEP_PART_OP part splat(float x) { return _mm512_set1_ps(x); }
LOCKSTEP_PART_OP part fused(part a, part b, part c) { return _mm512_fmadd_ps(a, b, c); }
LOCKSTEP_PART_OP part root(part x) { return _mm512_maskz_sqrt_ps(all, x); }
LOCKSTEP_PART_OP part larger(part a, part b) { return _mm512_maskz_max_ps(all, a, b); }
LOCKSTEP_PART_OP part smaller(part a, part b) { return _mm512_maskz_min_ps(all, a, b); }
LOCKSTEP_PART_OP part times_exp2(part x, part n, part /*biased*/) {
  return _mm512_maskz_scalef_ps(all, x, n);
}
LOCKSTEP_PART_OP part_bits one_of_8(const std::uint32_t* table, part_bits index) {
  const __m512i twice = _mm512_maskz_broadcast_i32x8(all, _mm256_loadu_epi32(table));
  return part_bits(_mm512_maskz_permutexvar_epi32(all, __m512i(index), twice));
}
LOCKSTEP_PART_OP part_wide multiply_low_words(part_wide a, part_wide b) {
  return part_wide(_mm512_maskz_mul_epu32(0xff, __m512i(a), __m512i(b)));
}

LOCKSTEP_PART_OP part_flags less(part a, part b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
LOCKSTEP_PART_OP part_flags differ(part a, part b) { return _mm512_cmp_ps_mask(a, b, _CMP_NEQ_UQ); }
LOCKSTEP_PART_OP part_flags both(part_flags a, part_flags b) { return a & b; }
LOCKSTEP_PART_OP part_flags either(part_flags a, part_flags b) { return _kor_mask16(a, b); }
LOCKSTEP_PART_OP part_flags flags_from(unsigned bits) { return static_cast<part_flags>(bits); }
LOCKSTEP_PART_OP part choose(part_flags f, part yes, part no) {
  return _mm512_mask_blend_ps(f, no, yes);
}
LOCKSTEP_PART_OP unsigned bits_of(part_flags f) { return _cvtmask16_u32(f); }

template <int Lanes>
LOCKSTEP_PART_OP part slide(part low, part high) {
  return _mm512_castsi512_ps(
      _mm512_maskz_alignr_epi32(all, _mm512_castps_si512(high), _mm512_castps_si512(low), Lanes));
}

LOCKSTEP_PART_OP part load_if(part_flags f, const float* from) {
  return _mm512_maskz_loadu_ps(f, from);
}
LOCKSTEP_PART_OP void store_if(part_flags f, float* to, part x) { _mm512_mask_storeu_ps(to, f, x); }
LOCKSTEP_PART_OP part_bits load_halves(const void* from) {
  return part_bits(_mm512_maskz_cvtepu16_epi32(all, _mm256_loadu_epi16(from)));
}
template <stores Mode>
LOCKSTEP_PART_OP void store_32_bytes(void* to, __m256i x) {
  if constexpr (Mode == stores::streaming) return _mm256_stream_si256(static_cast<__m256i*>(to), x);
  _mm256_storeu_epi16(to, x);
}
template <stores Mode>
LOCKSTEP_PART_OP void store_halves(void* to, part_bits x) {
  store_32_bytes<Mode>(to, _mm512_maskz_cvtepi32_epi16(all, __m512i(x)));
}
LOCKSTEP_PART_OP part load_f16(const f16* from) {
  return _mm512_maskz_cvtph_ps(all, _mm256_loadu_epi16(from));
}
template <stores Mode>
LOCKSTEP_PART_OP void store_f16(f16* to, part x) {
  store_32_bytes<Mode>(to, _mm512_maskz_cvtps_ph(all, x, _MM_FROUND_TO_NEAREST_INT));
}
LOCKSTEP_PART_OP void stream_part(float* to, part x) { _mm512_stream_ps(to, x); }

LOCKSTEP_PART_OP unsigned nonzero_8(const std::byte* from) {
  const __m128i x = _mm_loadu_epi8(from);
  return _mm_test_epi8_mask(x, x);
}
LOCKSTEP_PART_OP unsigned nonzero_32(const std::byte* from, std::uint32_t significant) {
  return _mm512_test_epi32_mask(_mm512_loadu_si512(from),
                                _mm512_set1_epi32(static_cast<int>(significant)));
}
LOCKSTEP_PART_OP std::uint64_t nonzero_32_word(const std::byte* from, std::uint32_t significant) {
  return _mm512_kunpackd(
      _mm512_kunpackw(nonzero_32(from + 192, significant), nonzero_32(from + 128, significant)),
      _mm512_kunpackw(nonzero_32(from + 64, significant), nonzero_32(from, significant)));
}
LOCKSTEP_PART_OP unsigned nonzero_64(const std::byte* from) {
  const __m512i low = _mm512_loadu_si512(from);
  const __m512i high = _mm512_loadu_si512(from + 64);
  return _mm512_kunpackb(_mm512_test_epi64_mask(high, high), _mm512_test_epi64_mask(low, low));
}

#include "lockstep/exec/detail/cpu/simd/lanes.inl"

/// Two groups of lanes as one. Their operations alternate, so that one group's run while the
/// other's wait for their operands. Narrower sets do so within one group.
namespace paired {
inline constexpr std::int64_t lane_count = 32;
#include "lockstep/exec/detail/cpu/simd/lanes.inl"
}  // namespace paired

paired::floats paired_with(const floats& lanes);  // Only for its type.

namespace paired {
LOCKSTEP_LANE_OP bool any_in(const flags& pair) noexcept {
  return _kortestz_mask16_u8(pair.of[0], pair.of[1]) == 0;
}
LOCKSTEP_LANE_OP avx512::floats one_group(const floats& pair, int group) noexcept {
  avx512::floats r;
  r.of[0] = pair.of[group];
  return r;
}
}  // namespace paired

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD::avx512

#undef LOCKSTEP_TARGET
#endif
