// A warp's work on one tile of a row of logits.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cub/warp/warp_reduce.cuh>

#include "lockstep/exec/detail/cuda/tile.cuh"
#include "lockstep/rl/detail/log_softmax/formula.hpp"

namespace lockstep::detail {

/// How 32 bits hold logits. `larger` works on all of them at once, and passes over NaN.
template <class T>
struct logits_word;

template <>
struct logits_word<float> {
  static constexpr int count = 1;
  static constexpr std::uint32_t banned = 0xff800000;

  static LOCKSTEP_DEVICE float get(std::uint32_t word, int /*at*/) { return __uint_as_float(word); }
  static LOCKSTEP_DEVICE std::uint32_t join(float only, float /*same*/) {
    return __float_as_uint(only);
  }
  static LOCKSTEP_DEVICE std::uint32_t larger(std::uint32_t a, std::uint32_t b) {
    return __float_as_uint(::fmaxf(get(a, 0), get(b, 0)));
  }
};

template <class Pair>
struct paired_logits_word {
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
  static LOCKSTEP_DEVICE std::uint32_t larger(std::uint32_t a, std::uint32_t b) {
    return word_of(__hmax2(pair_of(a), pair_of(b)));
  }
};

template <>
struct logits_word<bf16> : paired_logits_word<__nv_bfloat162> {
  static constexpr std::uint32_t banned = 0xff80ff80;

  static LOCKSTEP_DEVICE float get(std::uint32_t word, int at) {
    return __uint_as_float(at == 0 ? word << 16 : word & 0xffff0000U);
  }
  static LOCKSTEP_DEVICE std::uint32_t join(float low, float high) {
    return word_of(__floats2bfloat162_rn(low, high));
  }
};

template <>
struct logits_word<f16> : paired_logits_word<__half2> {
  static constexpr std::uint32_t banned = 0xfc00fc00;

  static LOCKSTEP_DEVICE float get(std::uint32_t word, int at) {
    return at == 0 ? __low2float(pair_of(word)) : __high2float(pair_of(word));
  }
  static LOCKSTEP_DEVICE std::uint32_t join(float low, float high) {
    return word_of(__floats2half2_rn(low, high));
  }
};

/// Every lane gets the result, combined in one fixed order.
template <class T, class Combine>
LOCKSTEP_DEVICE T reduce_over_warp(const T& own, const Combine& combine) {
  __shared__ typename cub::WarpReduce<T>::TempStorage storage[block_warps];
  return from_lane(0, cub::WarpReduce<T>(storage[warp_in_block()]).Reduce(own, combine));
}

LOCKSTEP_DEVICE float top_of_warp(float own) {
  return reduce_over_warp(own, [](float a, float b) { return ::fmaxf(a, b); });
}

template <class T, int Steps>
struct logits_tile : tile<sizeof(T), 16 / sizeof(T), Steps> {
  using word = logits_word<T>;
  using base = tile<sizeof(T), 16 / sizeof(T), Steps>;
  static constexpr int all_words = base::steps * base::words;

  /// Past the row's ends the logits are -inf.
  LOCKSTEP_DEVICE logits_tile(const element_span& row, std::int64_t first) {
    this->load(row, first, word::banned);
  }

  [[nodiscard]] LOCKSTEP_DEVICE softmax_sums sums(const softmax_scale& scale) const {
    std::uint32_t tops = word::banned;
#pragma unroll
    for (int i = 0; i < all_words; ++i) tops = word::larger(tops, this->step[i / 4].word[i % 4]);
    const float own_top = ::fmaxf(word::get(tops, 0), word::get(tops, word::count - 1));
    const float top = top_of_warp(::fmaxf(own_top, softmax_sums{}.top));

    // Two chains of sums, which halves both their rounding and the wait for each addition.
    one_lane::lane total[2] = {0.0F, 0.0F};
    one_lane::lane weighted[2] = {0.0F, 0.0F};
#pragma unroll
    for (int i = 0; i < all_words * word::count; ++i) {
      const int at = i / word::count;
      const one_lane::lane logit = word::get(this->step[at / 4].word[at % 4], i % word::count);
      const auto term = term_of(logit, top, scale);
      total[i % 2] = total[i % 2] + term.weight;
      weighted[i % 2] = fma(term.weight, term.distance, weighted[i % 2]);
    }
    const float2 own{(total[0] + total[1]).value, (weighted[0] + weighted[1]).value};
    const float2 all =
        reduce_over_warp(own, [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; });
    return {top, all.x, all.y};
  }

  /// Writes each logit's gradient, as if none were the target.
  LOCKSTEP_DEVICE void store_gradient(const element_span& row, std::int64_t first,
                                      const logits_gradient& gradient) {
    this->change_and_store(row, first, [&](std::uint32_t bits) {
      const auto at = [&](int place) {
        return gradient.elsewhere(one_lane::lane(word::get(bits, place))).value;
      };
      return word::join(at(0), at(word::count - 1));
    });
  }
};

/// Sums end in a warp's reductions, which a longer tile spreads over more logits.
template <class T>
using summed_tile = logits_tile<T, 8>;
template <class T>
using gradient_tile = logits_tile<T, 4>;

/// A warp's merger of a row's parts. All move to the common top first, so that only that takes exp.
LOCKSTEP_DEVICE softmax_sums merge_parts(const softmax_sums* parts, int count,
                                         const softmax_scale& scale) {
  softmax_sums own;
  for (int at = lane_index(); at < count; at += warp_lanes)
    own.top = ::fmaxf(own.top, parts[at].top);
  own.top = top_of_warp(own.top);
  for (int at = lane_index(); at < count; at += warp_lanes) own.merge(parts[at], scale);
  const double2 all = reduce_over_warp(double2{own.total, own.weighted}, [](double2 a, double2 b) {
    return double2{a.x + b.x, a.y + b.y};
  });
  return {own.top, all.x, all.y};
}

}  // namespace lockstep::detail
