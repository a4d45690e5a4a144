// A warp's tile of f32, bf16 or f16 elements, as floats in registers.
#pragma once

#include <cstdint>
#include <type_traits>

#include "lockstep/exec/detail/cuda/real_word.cuh"
#include "lockstep/exec/detail/cuda/tile.cuh"
#include "lockstep/exec/detail/skeletons/element_run.hpp"

namespace lockstep::detail {

/// A word of logits. `larger` is their element-wise maximum, and ignores NaN.
template <class T>
struct logits_word : real_word<T> {
  static constexpr std::uint32_t minus_infinity = std::is_same_v<T, float>  ? 0xff800000
                                                  : std::is_same_v<T, bf16> ? 0xff80ff80
                                                                            : 0xfc00fc00;

  static LOCKSTEP_DEVICE std::uint32_t larger(std::uint32_t a, std::uint32_t b) {
    using word = real_word<T>;
    if constexpr (word::count == 1) {
      return __float_as_uint(::fmaxf(word::get(a, 0), word::get(b, 0)));
    } else {
      return word::word_of(__hmax2(word::pair_of(a), word::pair_of(b)));
    }
  }
};

/// `Size` is that of a kernel's widest operand, which moves 16 bytes a lane. The type is tested
/// once for each tile, so that two kernels serve all mixtures of types.
template <int Size>
class real_tile {
 public:
  static constexpr int chunk_elements = 16 / Size;
  using halves = tile<2, chunk_elements>;
  using floats = tile<4>;
  static constexpr int each = halves::steps * chunk_elements;
  static constexpr int elements = halves::elements;

  float value[each];

  /// Where this lane's `value[i]` lies in the tile.
  static LOCKSTEP_DEVICE int place_of(int i) {
    return (i / chunk_elements * warp_lanes + lane_index()) * chunk_elements + i % chunk_elements;
  }

  /// How much earlier than a run its tiles must start, for their stores to fill whole lines.
  static constexpr int line_bytes = 128;
  static LOCKSTEP_DEVICE int head_of(const element_run& run) {
    const element_span span{run.data, 0, run.stride};
    return is_wide(run) ? floats::head_of(span, line_bytes) : halves::head_of(span, line_bytes);
  }

  /// Starts to load. Past the ends of the run's `count` elements the values are -inf.
  LOCKSTEP_DEVICE void request(const element_run& run, std::int64_t count, std::int64_t first) {
    const element_span span{run.data, count, run.stride};
    if (is_wide(run)) {
      floats wide;
      wide.load_quickly(span, first, logits_word<float>::minus_infinity);
#pragma unroll
      for (int i = 0; i < each; ++i) value[i] = __uint_as_float(wide.step[i / 4 % 4].word[i % 4]);
    } else {
      narrow_.load_quickly(span, first,
                           run.type == dtype::bf16 ? logits_word<bf16>::minus_infinity
                                                   : logits_word<f16>::minus_infinity);
      if constexpr (Size == 4) widen(run.type);
    }
  }

  /// Waits for the load, and sets the values. Request all tiles first.
  LOCKSTEP_DEVICE void receive(const element_run& run) {
    if constexpr (Size == 2) widen(run.type);
  }

  /// `first` plus the run's head is a multiple of `elements`.
  LOCKSTEP_DEVICE void store(const element_run& run, std::int64_t count, std::int64_t first) {
    const element_span span{run.data, count, run.stride};
    if (is_wide(run)) {
      floats wide;
#pragma unroll
      for (int i = 0; i < each; ++i) wide.step[i / 4 % 4].word[i % 4] = __float_as_uint(value[i]);
      return wide.store_quickly(span, first);
    }
    run.type == dtype::bf16 ? narrow_to<bf16>() : narrow_to<f16>();
    narrow_.store_quickly(span, first);
  }

 private:
  static LOCKSTEP_DEVICE bool is_wide(const element_run& run) {
    return Size == 4 && run.type == dtype::f32;
  }
  LOCKSTEP_DEVICE std::uint32_t& word_of(int i) {
    return narrow_.step[i / chunk_elements].word[i % chunk_elements / 2];
  }

  LOCKSTEP_DEVICE void widen(dtype type) {
    type == dtype::bf16 ? widen_from<bf16>() : widen_from<f16>();
  }
  template <class T>
  LOCKSTEP_DEVICE void widen_from() {
#pragma unroll
    for (int i = 0; i < each; ++i) value[i] = logits_word<T>::get(word_of(i), i % 2);
  }
  template <class T>
  LOCKSTEP_DEVICE void narrow_to() {
#pragma unroll
    for (int i = 0; i < each; i += 2) word_of(i) = logits_word<T>::join(value[i], value[i + 1]);
  }

  halves narrow_;
};

}  // namespace lockstep::detail
