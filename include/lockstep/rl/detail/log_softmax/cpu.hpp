// The CPU kernels over one contiguous row of logits.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "lockstep/exec/detail/cpu/wide.hpp"
#include "lockstep/rl/detail/log_softmax/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// A row as whole groups of 32, then a last group that -inf fills up.
template <class T>
struct logits_row {
  /// Small enough to stay in the first cache between finding its top and summing it.
  static constexpr std::int64_t block = 2048;

  logits_row(const T* logits, std::int64_t count) noexcept
      : data(logits),
        whole(count - count % wide_count),
        rest(logits + whole, count - whole, T(-std::numeric_limits<float>::infinity())) {}

  const T* data;
  std::int64_t whole;
  padded_wide<T> rest;
};

/// A row's weights, kept from its sums so that its gradient needs no exponentials. They lie as
/// `load_wide` gives them, which for bf16 means the even ones apart from the odd.
template <class T>
struct kept_weights {
  /// Logits whose weights were found below one top.
  struct stretch {
    std::int64_t end;
    float top;
  };

  /// Floats are bound by memory, which a second exponential keeps evenly busy.
  static constexpr bool pays = sizeof(T) == 2;
  static constexpr bool is_split = std::is_same_v<T, bf16>;

  static std::int64_t floats_for(std::int64_t count) noexcept {
    return (count / wide_count + 2) * wide_count;
  }
  static std::int64_t bytes_for(std::int64_t count) noexcept {
    return floats_for(count) * std::int64_t{sizeof(float)} +
           (count / logits_row<T>::block + 1) * std::int64_t{sizeof(stretch)};
  }

  kept_weights() = default;
  kept_weights(std::byte* memory, std::int64_t count) noexcept
      : weights(reinterpret_cast<float*>(memory)),
        half(floats_for(count) / 2),
        stretches(reinterpret_cast<stretch*>(weights + 2 * half)) {}

  /// Of the 32 logits from `at` on. Each 32 further move both by `step`.
  [[nodiscard]] wide<float*> of(std::int64_t at) const noexcept {
    if (weights == nullptr) return {};
    if constexpr (!is_split) return {weights + at, weights + at + lane_count};
    return {weights + at / 2 + at % 2 * half, weights + (at + 1) / 2 + (at + 1) % 2 * half};
  }
  static constexpr std::int64_t step = is_split ? lane_count : wide_count;

  float* weights = nullptr;  ///< Null if none are kept.
  std::int64_t half = 0;
  stretch* stretches = nullptr;
};

/// How far a kernel has come along a row.
struct softmax_progress {
  std::int64_t at;
  float top;  ///< Of everything up to the end of the block at `at`, and of the last group.
  read_ahead ahead;
};

template <class V>
LOCKSTEP_INLINE V larger_of(const wide<V>& logits, const V& top) noexcept {
  return max(max(logits.first, logits.second), top);
}

struct first_top_kernel {
  template <class V, class T>
  static LOCKSTEP_INLINE float run(const logits_row<T>& row) {
    V top = larger_of<V>(load_wide<V>(row.rest.elements), softmax_sums{}.top);
    for (std::int64_t at = 0; at < std::min(row.whole, logits_row<T>::block); at += wide_count) {
      top = larger_of(load_wide<V>(row.data + at), top);
    }
    return fold_lanes<across::max>(top);
  }
};

/// Sums block after block while it finds the top of the next, so that each logit comes from memory
/// once and at an even pace. It stops where the top rises, or at the row's end.
template <bool KeepsWeights>
struct softmax_kernel {
  template <class V, class T>
  static LOCKSTEP_INLINE softmax_sums run(const logits_row<T>& row, const softmax_scale scale,
                                          softmax_progress* progress, wide<float*> kept) {
    constexpr std::int64_t block = logits_row<T>::block;
    const T* const logits = row.data;
    const std::int64_t whole = row.whole;
    softmax_progress now = *progress;
    softmax_sums sums{now.top};
    do {
      wide<V> total{0.0F, 0.0F};
      wide<V> weighted{0.0F, 0.0F};
      V next_top = sums.top;
      const auto add = [&](const T* group) LOCKSTEP_INLINE_LAMBDA {
        const wide<V> loaded = load_wide<V>(group);
        const softmax_term<V> first = term_of(loaded.first, sums.top, scale);
        const softmax_term<V> second = term_of(loaded.second, sums.top, scale);
        if constexpr (KeepsWeights) {
          first.weight.store(kept.first);
          second.weight.store(kept.second);
          kept = {kept.first + kept_weights<T>::step, kept.second + kept_weights<T>::step};
        }
        total = {total.first + first.weight, total.second + second.weight};
        weighted = {fma(first.weight, first.distance, weighted.first),
                    fma(second.weight, second.distance, weighted.second)};
      };
      for (const std::int64_t end = std::min(now.at + block, whole); now.at < end;
           now.at += wide_count) {
        now.ahead.step();
        if (now.at + block < whole)
          next_top = larger_of(load_wide<V>(logits + now.at + block), next_top);
        add(logits + now.at);
      }
      if (now.at == whole) add(row.rest.elements);
      sums.total += static_cast<double>(fold_lanes<across::sum>(total.first + total.second));
      sums.weighted +=
          static_cast<double>(fold_lanes<across::sum>(weighted.first + weighted.second));
      now.top = fold_lanes<across::max>(next_top);
    } while (now.at < whole && !(now.top > sums.top));
    *progress = now;
    return sums;
  }
};

template <class T>
softmax_sums sums_of(simd_level level, const T* logits, std::int64_t count,
                     const softmax_scale& scale, read_ahead& ahead,
                     const kept_weights<T>& kept = {}) noexcept {
  const logits_row<T> row(logits, count);
  softmax_progress progress{0, run_kernel<first_top_kernel>(level, row), ahead};
  softmax_sums sums;
  auto* stretch = kept.stretches;
  do {
    const softmax_sums part =
        stretch == nullptr
            ? run_kernel<softmax_kernel<false>>(level, row, scale, &progress, wide<float*>{})
            : run_kernel<softmax_kernel<kept_weights<T>::pays>>(level, row, scale, &progress,
                                                                kept.of(progress.at));
    if (stretch != nullptr) *stretch++ = {progress.at < row.whole ? progress.at : count, part.top};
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
                                  wide<float*> kept) {
    for (std::int64_t at = 0; at < count; at += wide_count) {
      ahead.step();
      const wide<V> loaded = load_wide<V>(logits + at);
      wide<V> values;
      if (!kept_weights<T>::pays || kept.first == nullptr) {
        values = {gradient.elsewhere(loaded.first), gradient.elsewhere(loaded.second)};
      } else {
        values = {gradient.elsewhere(loaded.first, V::load(kept.first)),
                  gradient.elsewhere(loaded.second, V::load(kept.second))};
        kept = {kept.first + kept_weights<T>::step, kept.second + kept_weights<T>::step};
      }
      store_wide<V>(values, to + at, mode);
    }
  }
};

/// Writes whole cache lines in the body of each stretch, whatever the row's address.
template <class T>
void write_gradient(simd_level level, T* to, const T* logits, std::int64_t count,
                    const logits_gradient& of_row, stores mode, read_ahead ahead,
                    const kept_weights<T>& kept) noexcept {
  const auto* stretch = kept.stretches;
  for (std::int64_t at = 0; at < count;) {
    const std::int64_t end = stretch != nullptr ? stretch->end : count;
    const logits_gradient gradient =
        stretch != nullptr ? of_row.with_weights_below(stretch++->top) : of_row;
    while (at < end) {
      const std::int64_t head = elements_before_line(to + at, end - at);
      const std::int64_t body = head > 0 ? 0 : (end - at) / wide_count * wide_count;
      if (body > 0) {
        run_kernel<gradient_kernel>(level, to + at, logits + at, body, gradient, mode, ahead,
                                    kept.of(at));
        ahead.offset += body / wide_count * ahead.pace;
        at += body;
        continue;
      }
      const std::int64_t length = head > 0 ? head : end - at;
      padded_wide<T> edge(logits + at, length, logits[at]);
      T* const elements = edge.elements;
      run_kernel<gradient_kernel>(level, elements, static_cast<const T*>(elements), wide_count,
                                  gradient, stores::cached, ahead, kept.of(at));
      std::memcpy(to + at, elements, to_size(length) * sizeof(T));
      at += length;
    }
  }
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
