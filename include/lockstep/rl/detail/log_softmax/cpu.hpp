// The SIMD kernels of log-softmax and its gradient, over one contiguous row of logits.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "lockstep/exec/detail/cpu/wide.hpp"
#include "lockstep/rl/detail/log_softmax/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// A row as whole groups of 32 logits, and a last group that is padded with -inf.
template <class T>
struct logits_row {
  /// Small enough to stay in L1 between the pass that finds its maximum and the one that sums it.
  static constexpr std::int64_t block = 2048;

  logits_row(const T* logits, std::int64_t count) noexcept
      : data(logits),
        whole(count - count % wide_count),
        rest(logits + whole, count - whole, T(-std::numeric_limits<float>::infinity())) {}

  const T* data;
  std::int64_t whole;
  padded_wide<T> rest;
};

/// A row's softmax weights, cached by the forward pass so that the gradient needs no exponentials.
/// They are in the order of `load_wide`, which for bf16 puts even and odd elements apart.
template <class T>
struct weight_cache {
  /// Consecutive logits whose weights are relative to the same running maximum.
  struct segment {
    std::int64_t end;
    float max_logit;
  };

  /// With float logits the gradient is memory-bound, and a second exponential keeps the loads even.
  static constexpr bool is_worthwhile = sizeof(T) == 2;
  static constexpr bool is_split = std::is_same_v<T, bf16>;

  static std::int64_t floats_for(std::int64_t count) noexcept {
    return (count / wide_count + 2) * wide_count;
  }
  static std::int64_t bytes_for(std::int64_t count) noexcept {
    return floats_for(count) * std::int64_t{sizeof(float)} +
           (count / logits_row<T>::block + 1) * std::int64_t{sizeof(segment)};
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

/// How far a kernel has come along a row.
struct softmax_progress {
  std::int64_t at;
  float max_logit;  ///< Up to the end of the block at `at`, and of the padded last group.
  read_ahead ahead;
};

template <class V>
LOCKSTEP_INLINE V larger_of(const wide<V>& logits, const V& max_logit) noexcept {
  return max(max(logits.first, logits.second), max_logit);
}

/// The maximum of a row's first block and of its padded last group.
struct first_max_kernel {
  template <class V, class T>
  static LOCKSTEP_INLINE float run(const logits_row<T>& row) {
    V max_logit = larger_of<V>(load_wide<V>(row.rest.elements), softmax_sums{}.max_logit);
    for (std::int64_t at = 0; at < std::min(row.whole, logits_row<T>::block); at += wide_count) {
      max_logit = larger_of(load_wide<V>(row.data + at), max_logit);
    }
    return fold_lanes<across::max>(max_logit);
  }
};

/// Sums each block while it finds the maximum of the next, so that each logit comes from memory
/// once and at an even pace. It stops where the maximum rises, or at the row's end.
struct softmax_kernel {
  template <class V, class T>
  static LOCKSTEP_INLINE softmax_sums run(const logits_row<T>& row, const softmax_scale scale,
                                          softmax_progress* progress, wide<float*> cache) {
    constexpr std::int64_t block = logits_row<T>::block;
    // If the loop takes the padded group too, `add` is compiled once. With floats that is slower.
    constexpr bool loops_over_rest = sizeof(T) == 2;
    const T* const logits = row.data;
    const std::int64_t whole = row.whole;
    softmax_progress now = *progress;
    softmax_sums sums{now.max_logit};
    do {
      wide<V> total{0.0F, 0.0F};
      wide<V> weighted{0.0F, 0.0F};
      V next_max = sums.max_logit;
      const auto add = [&](const T* group) LOCKSTEP_INLINE_LAMBDA {
        const wide<V> loaded = load_wide<V>(group);
        const softmax_term<V> first = term_of(loaded.first, sums.max_logit, scale);
        const softmax_term<V> second = term_of(loaded.second, sums.max_logit, scale);
        if (weight_cache<T>::is_worthwhile && cache.first != nullptr) {
          first.weight.store(cache.first);
          second.weight.store(cache.second);
          cache = {cache.first + weight_cache<T>::step, cache.second + weight_cache<T>::step};
        }
        total = {total.first + first.weight, total.second + second.weight};
        weighted = {fma(first.weight, first.shifted, weighted.first),
                    fma(second.weight, second.shifted, weighted.second)};
      };
      const std::int64_t end =
          now.at + block < whole ? now.at + block : whole + (loops_over_rest ? wide_count : 0);
      for (; now.at < end; now.at += wide_count) {
        now.ahead.step();
        if (now.at + block < whole)
          next_max = larger_of(load_wide<V>(logits + now.at + block), next_max);
        add(!loops_over_rest || now.at < whole ? logits + now.at : row.rest.elements);
      }
      if (!loops_over_rest && now.at == whole) add(row.rest.elements);
      sums.total += static_cast<double>(fold_lanes<across::sum>(total.first + total.second));
      sums.weighted +=
          static_cast<double>(fold_lanes<across::sum>(weighted.first + weighted.second));
      now.max_logit = fold_lanes<across::max>(next_max);
    } while (now.at < whole && !(now.max_logit > sums.max_logit));
    *progress = now;
    return sums;
  }
};

/// The online softmax of a row. It fills `cache`, if that has memory.
template <class T>
softmax_sums sums_of(simd_level level, const T* logits, std::int64_t count,
                     const softmax_scale& scale, read_ahead& ahead,
                     const weight_cache<T>& cache = {}) noexcept {
  const logits_row<T> row(logits, count);
  softmax_progress progress{0, run_kernel<first_max_kernel>(level, row), ahead};
  softmax_sums sums;
  auto* segment = cache.segments;
  do {
    const softmax_sums part =
        run_kernel<softmax_kernel>(level, row, scale, &progress, cache.of(progress.at));
    if (segment != nullptr)
      *segment++ = {progress.at < row.whole ? progress.at : count, part.max_logit};
    sums.merge(part, scale);
  } while (progress.at < row.whole);
  ahead = progress.ahead;
  return sums;
}

struct gradient_kernel {
  /// `to` may be `logits`. `count` is a multiple of 32.
  template <class V, class T>
  static LOCKSTEP_INLINE void run(T* to, const T* logits, std::int64_t count,
                                  const logits_gradient gradient, stores mode, read_ahead ahead,
                                  wide<float*> cache) {
    for (std::int64_t at = 0; at < count; at += wide_count) {
      ahead.step();
      const wide<V> loaded = load_wide<V>(logits + at);
      wide<V> values;
      if (!weight_cache<T>::is_worthwhile || cache.first == nullptr) {
        values = {gradient.non_target(loaded.first), gradient.non_target(loaded.second)};
      } else {
        values = {gradient.non_target(loaded.first, V::load(cache.first)),
                  gradient.non_target(loaded.second, V::load(cache.second))};
        cache = {cache.first + weight_cache<T>::step, cache.second + weight_cache<T>::step};
      }
      store_wide<V>(values, to + at, mode);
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
        segment != nullptr ? of_row.for_weights_relative_to(segment++->max_logit) : of_row;
    while (at < end) {
      const std::int64_t head = elements_before_line(to + at, end - at);
      const std::int64_t body = head > 0 ? 0 : (end - at) / wide_count * wide_count;
      if (body > 0) {
        run_kernel<gradient_kernel>(level, to + at, logits + at, body, gradient, mode, ahead,
                                    cache.of(at));
        ahead.offset += body / wide_count * ahead.pace;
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
