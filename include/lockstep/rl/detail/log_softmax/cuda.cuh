// Log-softmax and its gradient on CUDA: what a warp does with one tile of a row of logits.
#pragma once

#include <cstdint>
#include <cub/warp/warp_reduce.cuh>

#include "lockstep/exec/detail/cuda/real_tile.cuh"
#include "lockstep/rl/detail/log_softmax/formula.hpp"

namespace lockstep::detail {

/// Every lane gets the result, combined in one fixed order.
template <class T, class Combine>
LOCKSTEP_DEVICE T reduce_over_warp(const T& own, const Combine& combine) {
  __shared__ typename cub::WarpReduce<T>::TempStorage storage[block_warps];
  return from_lane(0, cub::WarpReduce<T>(storage[warp_in_block()]).Reduce(own, combine));
}

LOCKSTEP_DEVICE float warp_max(float own) {
  return reduce_over_warp(own, [](float a, float b) { return ::fmaxf(a, b); });
}

template <class T, int Steps>
struct logits_tile : tile<sizeof(T), 16 / sizeof(T), Steps> {
  using word = logits_word<T>;
  using base = tile<sizeof(T), 16 / sizeof(T), Steps>;
  static constexpr int all_words = base::steps * base::words;

  /// Past the row's ends the logits are -inf.
  LOCKSTEP_DEVICE logits_tile(const element_span& row, std::int64_t first) {
    this->load(row, first, word::minus_infinity);
  }

  [[nodiscard]] LOCKSTEP_DEVICE softmax_sums sums(const softmax_scale& scale) const {
    std::uint32_t maxima = word::minus_infinity;
#pragma unroll
    for (int i = 0; i < all_words; ++i)
      maxima = word::larger(maxima, this->step[i / 4].word[i % 4]);
    const float lane_max = ::fmaxf(word::get(maxima, 0), word::get(maxima, word::count - 1));
    const float max_logit = warp_max(::fmaxf(lane_max, softmax_sums{}.max_logit));

    // Two chains of sums, which halves both their rounding and the wait for each addition.
    one_lane::lane total[2] = {0.0F, 0.0F};
    one_lane::lane weighted[2] = {0.0F, 0.0F};
#pragma unroll
    for (int i = 0; i < all_words * word::count; ++i) {
      const int at = i / word::count;
      const one_lane::lane logit = word::get(this->step[at / 4].word[at % 4], i % word::count);
      const auto term = term_of(logit, max_logit, scale);
      total[i % 2] = total[i % 2] + term.weight;
      weighted[i % 2] = fma(term.weight, term.shifted, weighted[i % 2]);
    }
    const float2 own{(total[0] + total[1]).value, (weighted[0] + weighted[1]).value};
    const float2 all =
        reduce_over_warp(own, [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; });
    return {max_logit, all.x, all.y};
  }

  /// Writes each logit's gradient, as if none were the target.
  LOCKSTEP_DEVICE void store_gradient(const element_span& row, std::int64_t first,
                                      const logits_gradient& gradient) {
    this->change_and_store(row, first, [&](std::uint32_t bits) {
      const auto at = [&](int place) {
        return gradient.non_target(one_lane::lane(word::get(bits, place))).value;
      };
      return word::join(at(0), at(word::count - 1));
    });
  }
};

/// Each tile's sums end in warp reductions, whose cost a longer tile spreads over more logits.
template <class T>
using summed_tile = logits_tile<T, 8>;
template <class T>
using gradient_tile = logits_tile<T, 4>;

/// Merges a row's partial sums in one warp. All are first rescaled to the common maximum, so that
/// only that step takes exp.
LOCKSTEP_DEVICE softmax_sums merge_parts(const softmax_sums* parts, int count,
                                         const softmax_scale& scale) {
  softmax_sums own;
  for (int at = lane_index(); at < count; at += warp_lanes)
    own.max_logit = ::fmaxf(own.max_logit, parts[at].max_logit);
  own.max_logit = warp_max(own.max_logit);
  for (int at = lane_index(); at < count; at += warp_lanes) own.merge(parts[at], scale);
  const double2 all = reduce_over_warp(double2{own.total, own.weighted}, [](double2 a, double2 b) {
    return double2{a.x + b.x, a.y + b.y};
  });
  return {own.max_logit, all.x, all.y};
}

}  // namespace lockstep::detail
