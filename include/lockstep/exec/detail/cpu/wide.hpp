// Moving 32 elements at a time, for kernels that stream through long rows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "lockstep/exec/detail/cpu/copy.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

inline constexpr std::int64_t wide_count = 2 * lane_count;

/// 32 elements, which a load permutes by a rule of their type. A store restores their order.
template <class V>
struct wide {
  V first;
  V second;
};

template <class V, class T>
LOCKSTEP_INLINE wide<V> load_wide(const T* from) noexcept {
  if constexpr (std::is_same_v<T, bf16>) {
    const V both = V::load(reinterpret_cast<const float*>(from));
    return {both.even_bf16(), both.odd_bf16()};
  } else {
    return {V::load(from), V::load(from + lane_count)};
  }
}

/// Streaming needs `to` on a cache line.
template <class V, class T>
LOCKSTEP_INLINE void store_wide(const wide<V>& values, T* to, stores mode) noexcept {
  const auto put = [&](const V& lanes, auto* target) LOCKSTEP_INLINE_LAMBDA {
    mode == stores::streaming ? lanes.stream(target) : lanes.store(target);
  };
  if constexpr (std::is_same_v<T, bf16>) {
    put(V::join_bf16(values.first, values.second), reinterpret_cast<float*>(to));
  } else {
    put(values.first, to);
    put(values.second, to + lane_count);
  }
}

/// Fewer than 32 elements, filled up to 32.
template <class T>
struct padded_wide {
  padded_wide(const T* from, std::int64_t count, T filler) noexcept {
    std::fill_n(elements, wide_count, filler);
    if (count > 0) std::memcpy(elements, from, to_size(count) * sizeof(T));
  }

  alignas(cache_line) T elements[wide_count];
};

/// One or more groups of 32 elements. They are consecutive, but the last may be a padded copy.
template <class T>
struct wide_run {
  /// `count` is a multiple of 32.
  static wide_run of(const T* data, std::int64_t count) noexcept {
    return {data, count, data + (count - wide_count)};
  }

  /// Past the end it gives the last group again.
  template <class V>
  [[nodiscard]] LOCKSTEP_INLINE wide<V> load(std::int64_t at) const noexcept {
    return load_wide<V>(at < count - wide_count ? data + at : last);
  }

  const T* data;
  std::int64_t count;
  const T* last;
};

/// Prefetches at a steady pace, so that memory stays busy while a kernel computes.
struct read_ahead {
  const void* origin;
  std::int64_t offset;  ///< Bytes from the origin to the next line to fetch.
  std::int64_t pace;    ///< Bytes for each 32 elements computed; at most their size.

  /// Call it for each 32 elements of type T.
  template <class T>
  LOCKSTEP_INLINE void step() noexcept {
    prefetch(origin, offset);
    if constexpr (wide_count * sizeof(T) > cache_line) prefetch(origin, offset + cache_line);
    offset += pace;
  }
  /// Moves past `count` elements, for which a kernel has stepped its own copy.
  void skip(std::int64_t count) noexcept { offset += count / wide_count * pace; }
};

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
