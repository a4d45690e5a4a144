// The CPU kernels over one contiguous row of logits.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>

#include "lockstep/exec/cpu_wide.hpp"
#include "lockstep/rl/log_softmax.hpp"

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
struct softmax_kernel {
  template <class V, class T>
  static LOCKSTEP_INLINE softmax_sums run(const logits_row<T>& row, const softmax_scale scale,
                                          softmax_progress* progress) {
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
                     const softmax_scale& scale, read_ahead& ahead) noexcept {
  const logits_row<T> row(logits, count);
  softmax_progress progress{0, run_kernel<first_top_kernel>(level, row), ahead};
  softmax_sums sums;
  do {
    sums.merge(run_kernel<softmax_kernel>(level, row, scale, &progress), scale);
  } while (progress.at < row.whole);
  ahead = progress.ahead;
  return sums;
}

struct gradient_kernel {
  /// `to` may be `logits`. `count` is a multiple of 32.
  template <class V, class T>
  static LOCKSTEP_INLINE void run(T* to, const T* logits, std::int64_t count,
                                  const logits_gradient gradient, stores mode, read_ahead ahead) {
    for (std::int64_t at = 0; at < count; at += wide_count) {
      ahead.step();
      const wide<V> loaded = load_wide<V>(logits + at);
      store_wide<V>({gradient.elsewhere(loaded.first), gradient.elsewhere(loaded.second)}, to + at,
                    mode);
    }
  }
};

/// Writes whole cache lines in the body, whatever the row's address.
template <class T>
void write_gradient(simd_level level, T* to, const T* logits, std::int64_t count,
                    const logits_gradient& gradient, stores mode,
                    const read_ahead& ahead) noexcept {
  const auto write_edge = [&](std::int64_t begin, std::int64_t end) {
    if (begin == end) return;
    padded_wide<T> edge(logits + begin, end - begin, logits[begin]);
    T* const elements = edge.elements;
    run_kernel<gradient_kernel>(level, elements, static_cast<const T*>(elements), wide_count,
                                gradient, stores::cached, ahead);
    std::memcpy(to + begin, elements, to_size(end - begin) * sizeof(T));
  };
  const std::int64_t head = elements_before_line(to, count);
  const std::int64_t body = (count - head) / wide_count * wide_count;
  write_edge(0, head);
  run_kernel<gradient_kernel>(level, to + head, logits + head, body, gradient, mode, ahead);
  write_edge(head + body, count);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
