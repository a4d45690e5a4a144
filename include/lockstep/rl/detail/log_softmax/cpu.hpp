// The SIMD kernels of log-softmax and its gradient, over one contiguous row of logits.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "lockstep/exec/detail/cpu/table_exp.hpp"
#include "lockstep/rl/detail/log_softmax/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// A row is summed in blocks, which stay in L1 for the few that need a second pass.
inline constexpr std::int64_t softmax_block = 2048;

/// A row's softmax weights, cached by the forward pass so that the gradient needs no exponentials.
/// They are in the order of `load_wide`, which for bf16 puts even and odd elements apart.
template <class T>
struct weight_cache {
  /// Consecutive logits whose weights are relative to the same pivot.
  struct segment {
    std::int64_t end;
    float pivot;
  };

  /// With float logits the gradient is memory-bound, and a second exponential keeps the loads even.
  static constexpr bool is_worthwhile = sizeof(T) == 2;
  static constexpr bool is_split = std::is_same_v<T, bf16>;

  static std::int64_t floats_for(std::int64_t count) noexcept {
    return (count / wide_count + 2) * wide_count;
  }
  static std::int64_t bytes_for(std::int64_t count) noexcept {
    return floats_for(count) * std::int64_t{sizeof(float)} +
           (count / softmax_block + 1) * std::int64_t{sizeof(segment)};
  }

  weight_cache() = default;
  weight_cache(std::byte* memory, std::int64_t count) noexcept
      : weights(reinterpret_cast<float*>(memory)),
        half(floats_for(count) / 2),
        segments(reinterpret_cast<segment*>(weights + 2 * half)) {}

  /// The weights of the 32 logits from `at` on. For the next 32, add `step` to both pointers.
  [[nodiscard]] wide<float*> of(std::int64_t at) const noexcept {
    if (weights == nullptr) return {};
    if constexpr (!is_split) return {weights + at, weights + at + lane_count};
    return {weights + at / 2 + at % 2 * half, weights + (at + 1) / 2 + (at + 1) % 2 * half};
  }
  static constexpr std::int64_t step = is_split ? lane_count : wide_count;

  float* weights = nullptr;  ///< Null if nothing is cached.
  std::int64_t half = 0;
  segment* segments = nullptr;
};

template <class V>
LOCKSTEP_INLINE V larger_of(const wide<V>& logits, const V& max_logit) noexcept {
  return max(max(logits.first, logits.second), max_logit);
}

struct block_max_kernel {
  template <class V, class T>
  static LOCKSTEP_INLINE float run(const wide_run<T> block, float max_logit) {
    V top = max_logit;
    for (std::int64_t at = 0; at < block.count; at += wide_count)
      top = larger_of(block.template load<V>(at), top);
    return fold_lanes<across::max>(top);
  }
};

/// The sums are relative to a pivot, and are meaningless if the maximum is far above it.
struct block_sums {
  float total;
  float weighted;
  float max_logit;  ///< Of the block and the pivot.
};

struct softmax_kernel {
  template <class V, class T>
  static LOCKSTEP_INLINE block_sums run(const wide_run<T> block, float pivot,
                                        const softmax_scale scale, read_ahead ahead,
                                        wide<float*> cache) {
    V top = pivot;
    V total = 0.0F;
    V weighted = 0.0F;
    V earlier_total = 0.0F;
    V earlier_weighted = 0.0F;
    const auto shift = [&](const wide<V>& logits) LOCKSTEP_INLINE_LAMBDA {
      top = larger_of(logits, top);
      return wide<V>{shifted_logit(logits.first, pivot, scale),
                     shifted_logit(logits.second, pivot, scale)};
    };
    const auto weigh = [&](const V& shifted, const V& weight) LOCKSTEP_INLINE_LAMBDA {
      weighted = fma(weight, shifted, weighted);
      return weight;
    };
    const auto add = [&](std::int64_t at, const wide<V>& weights) LOCKSTEP_INLINE_LAMBDA {
      ahead.step<T>();
      total = total + (weights.first + weights.second);
      // A lane that holds a large weight rounds away small ones, so the lanes start afresh often.
      if ((at + wide_count) % 512 == 0) [[unlikely]] {
        earlier_total = earlier_total + total;
        earlier_weighted = earlier_weighted + weighted;
        total = weighted = 0.0F;
      }
      if (!weight_cache<T>::is_worthwhile || cache.first == nullptr) return;
      weights.first.store(cache.first);
      weights.second.store(cache.second);
      cache = {cache.first + weight_cache<T>::step, cache.second + weight_cache<T>::step};
    };
    for_each_exp2<V>(block, scale.to_base_two, shift, weigh, add);
    return {fold_lanes<across::sum>(earlier_total + total),
            fold_lanes<across::sum>(earlier_weighted + weighted), fold_lanes<across::max>(top)};
  }
};

/// A short row of floats, such as a kept set's, is spared the padded copy and the pipeline's start.
/// Its additions are in the order of `softmax_kernel`'s.
struct short_softmax_kernel {
  static constexpr std::int64_t longest = 128;

  template <class V>
  static LOCKSTEP_INLINE block_sums run(const float* logits, std::int64_t count,
                                        const softmax_scale scale) {
    const auto load = [&](std::int64_t at) LOCKSTEP_INLINE_LAMBDA {
      return load_first<V>(logits + std::min(at, count), std::max<std::int64_t>(count - at, 0),
                           -std::numeric_limits<float>::infinity());
    };
    V top = softmax_sums{}.max_logit;
    for (std::int64_t at = 0; at < count; at += lane_count) top = max(load(at), top);
    const float max_logit = fold_lanes<across::max>(top);
    V total = 0.0F;
    V weighted = 0.0F;
    const auto weigh = [&](std::int64_t at) LOCKSTEP_INLINE_LAMBDA {
      const V shifted = shifted_logit(load(at), max_logit, scale);
      const V weight = table_exp2<V>(shifted, scale.to_base_two).value();
      weighted = fma(weight, shifted, weighted);
      return weight;
    };
    for (std::int64_t at = 0; at < count; at += wide_count) {
      const V first = weigh(at);
      total = total + (first + weigh(at + lane_count));
    }
    return {fold_lanes<across::sum>(total), fold_lanes<across::sum>(weighted), max_logit};
  }
};

/// The online softmax of a row. It fills `cache`, if that has memory.
///
/// Most blocks take one pass, which sums relative to an earlier maximum, the pivot, and finds the
/// block's own maximum. If that is too far above the pivot, the pivot moves and the block is
/// redone.
template <class T>
softmax_sums sums_of(simd_level level, const T* logits, std::int64_t count,
                     const softmax_scale& scale, read_ahead& ahead,
                     const weight_cache<T>& cache = {}) noexcept {
  if constexpr (std::is_same_v<T, float>) {
    if (count > 0 && count <= short_softmax_kernel::longest) {
      const block_sums all = run_kernel<short_softmax_kernel>(level, logits, count, scale);
      return {all.max_logit, all.total, all.weighted};
    }
  }
  const std::int64_t whole = count - count % wide_count;
  const padded_wide<T> rest(logits + whole, count - whole,
                            T(-std::numeric_limits<float>::infinity()));
  softmax_sums sums;
  const float& pivot = sums.max_logit;
  float max_logit = pivot;
  // Weights of up to e^2 cost the entropy no digits.
  const auto headroom = static_cast<float>(2 / scale.inverse);
  auto* segment = cache.segments;
  bool expects_redo = true;
  int redone = 0;
  for (std::int64_t at = 0; at <= whole;) {
    const auto block = at + softmax_block < whole
                           ? wide_run<T>::of(logits + at, softmax_block)
                           : wide_run<T>{logits + at, whole - at + wide_count, rest.elements};
    const float earlier_max = max_logit;
    // A pass for the maximum costs less than redoing block after block of a sorted row.
    if (expects_redo) max_logit = run_kernel<block_max_kernel>(level, block, max_logit);
    block_sums part = {};
    for (;; ++redone) {
      if (max_logit - pivot > headroom) {
        if (segment != nullptr && at > 0) *segment++ = {at, pivot};
        sums.merge({max_logit}, scale);
      }
      part = run_kernel<softmax_kernel>(level, block, pivot, scale, ahead, cache.of(at));
      max_logit = std::max(max_logit, part.max_logit);
      if (!(max_logit - pivot > headroom)) break;
    }
    sums.total += static_cast<double>(part.total);
    sums.weighted += static_cast<double>(part.weighted);
    const float rise = at == 0 ? 0 : max_logit - earlier_max;
    expects_redo = redone >= 3 || max_logit - pivot + (rise + rise) > headroom;
    ahead.skip(block.count);
    at += block.count;
  }
  if (segment != nullptr) *segment = {count, pivot};
  sums.merge({max_logit}, scale);
  return sums;
}

struct gradient_kernel {
  /// `to` may be `logits`. `count` is a multiple of 32.
  template <class V, class T>
  static LOCKSTEP_INLINE void run(T* to, const T* logits, std::int64_t count,
                                  const logits_gradient gradient, stores mode, read_ahead ahead,
                                  wide<float*> cache) {
    const auto shift = [&](const wide<V>& loaded) LOCKSTEP_INLINE_LAMBDA {
      return wide<V>{gradient.shifted(loaded.first), gradient.shifted(loaded.second)};
    };
    const auto weigh = [&](const V& shifted, const V& weight)
                           LOCKSTEP_INLINE_LAMBDA { return gradient.weigh(shifted, weight); };
    const auto write = [&](std::int64_t at, const wide<V>& values) LOCKSTEP_INLINE_LAMBDA {
      ahead.step<T>();
      store_wide(values, to + at, mode);
    };
    if (!weight_cache<T>::is_worthwhile || cache.first == nullptr) {
      return for_each_exp2<V>(wide_run<T>::of(logits, count), gradient.scale().to_base_two, shift,
                              weigh, write);
    }
    for (std::int64_t at = 0; at < count; at += wide_count) {
      const wide<V> shifted = shift(load_wide<V>(logits + at));
      write(at, {weigh(shifted.first, V::load(cache.first)),
                 weigh(shifted.second, V::load(cache.second))});
      cache = {cache.first + weight_cache<T>::step, cache.second + weight_cache<T>::step};
    }
  }
};

/// Writes a row's gradient. The body of each segment is whole cache lines, whatever the row's
/// address.
template <class T>
void write_gradient(simd_level level, T* to, const T* logits, std::int64_t count,
                    const logits_gradient& of_row, stores mode, read_ahead ahead,
                    const weight_cache<T>& cache) noexcept {
  const auto* segment = cache.segments;
  for (std::int64_t at = 0; at < count;) {
    const std::int64_t end = segment != nullptr ? segment->end : count;
    const logits_gradient gradient =
        segment != nullptr ? of_row.for_weights_relative_to(segment++->pivot) : of_row;
    while (at < end) {
      const std::int64_t head = elements_before_line(to + at, end - at);
      const std::int64_t body = head > 0 ? 0 : (end - at) / wide_count * wide_count;
      if (body > 0) {
        run_kernel<gradient_kernel>(level, to + at, logits + at, body, gradient, mode, ahead,
                                    cache.of(at));
        ahead.skip(body);
        at += body;
        continue;
      }
      const std::int64_t length = head > 0 ? head : end - at;
      padded_wide<T> edge(logits + at, length, logits[at]);
      T* const elements = edge.elements;
      run_kernel<gradient_kernel>(level, elements, static_cast<const T*>(elements), wide_count,
                                  gradient, stores::cached, ahead, cache.of(at));
      std::memcpy(to + at, elements, to_size(length) * sizeof(T));
      at += length;
    }
  }
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
