// Copying, converting and zeroing on the CPU, at any element-aligned address.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "lockstep/exec/detail/cpu/simd/dispatch.hpp"
#include "lockstep/exec/detail/skeletons/element_run.hpp"
#include "lockstep/tensor/any_view.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Streaming pays once an output would not have stayed in the cache anyway.
inline stores stores_for(std::int64_t output_bytes) noexcept {
  return output_bytes >= std::int64_t{16} << 20 ? stores::streaming : stores::cached;
}

inline element_run run_of(const float* data) noexcept {
  return {reinterpret_cast<std::byte*>(const_cast<float*>(data)), dtype::f32};
}

/// The elements from `to` up to the next cache line, and at most `count`.
template <class T>
std::int64_t elements_before_line(const T* to, std::int64_t count) noexcept {
  const std::uintptr_t bytes = (0 - reinterpret_cast<std::uintptr_t>(to)) % cache_line;
  return std::min(count, static_cast<std::int64_t>(bytes / sizeof(T)));
}

/// Streams whole lines from `from`, or zeros if that is null.
struct stream_kernel {
  template <class V>
  static LOCKSTEP_INLINE void run(std::byte* to, const std::byte* from, std::int64_t lines,
                                  std::int64_t lookahead) {
    for (std::int64_t at = 0; at < lines * cache_line; at += cache_line) {
      auto* const line = reinterpret_cast<float*>(to + at);
      if (from == nullptr) {
        V(0.0F).stream(line);
      } else {
        prefetch(from + at, lookahead);
        V::load(reinterpret_cast<const float*>(from + at)).stream(line);
      }
    }
  }
};

/// Copies `bytes` from `from`, or writes zeros if that is null.
LOCKSTEP_LAZY
void write_bytes(simd_level level, std::byte* to, const std::byte* from, std::int64_t bytes,
                 stores mode, std::int64_t lookahead = 0) noexcept {
  const auto cached = [&](std::int64_t begin, std::int64_t end) {
    if (begin == end) return;
    from == nullptr ? std::memset(to + begin, 0, to_size(end - begin))
                    : std::memcpy(to + begin, from + begin, to_size(end - begin));
  };
  if (mode == stores::cached || bytes < 4 * cache_line) return cached(0, bytes);
  const std::int64_t head = elements_before_line(to, bytes);
  const std::int64_t lines = (bytes - head) / cache_line;
  cached(0, head);
  run_kernel<stream_kernel>(level, to + head, from == nullptr ? from : from + head, lines,
                            lookahead);
  cached(head + lines * cache_line, bytes);
}

/// Fewer than 16 elements, widened; the other lanes hold `filler`.
template <class V, class T>
LOCKSTEP_INLINE V load_first(const T* from, std::int64_t count, T filler) noexcept {
  if constexpr (std::is_same_v<T, float>) {
    const auto wanted = V::lanes_of(first_lanes(count));
    return select(wanted, V::load_where(wanted, from), filler);
  } else {
    T padded[lane_count];
    std::fill_n(padded, lane_count, filler);
    std::memcpy(padded, from, to_size(count) * sizeof(T));
    return V::load(padded);
  }
}

template <class V, class T>
LOCKSTEP_INLINE void store_first(const V& values, T* to, std::int64_t count) noexcept {
  if constexpr (std::is_same_v<T, float>) {
    values.store_where(V::lanes_of(first_lanes(count)), to);
  } else {
    T padded[lane_count];
    values.store(padded);
    std::memcpy(to, padded, to_size(count) * sizeof(T));
  }
}

/// Converts whole groups of 16 between float and a 16-bit type. Streaming needs `to` on a cache
/// line.
struct convert_kernel {
  template <class V, class To, class From>
  static LOCKSTEP_INLINE void run(To* to, const From* from, std::int64_t count, stores mode,
                                  std::int64_t lookahead) {
    constexpr std::int64_t per_line = cache_line / std::int64_t{sizeof(To)};
    std::int64_t at = 0;
    if (mode == stores::streaming) {
      for (; at + per_line <= count; at += per_line) {
        for (std::int64_t i = 0; i < per_line; i += lane_count) {
          prefetch(from + at + i, lookahead);
          V::load(from + at + i).stream(to + at + i);
        }
      }
    }
    for (; at < count; at += lane_count) {
      prefetch(from + at, lookahead);  // A cached output may still have a long source.
      prefetch(to + at, lookahead);    // And it may be in another core's cache.
      V::load(from + at).store(to + at);
    }
  }
};

/// For strided elements, and the ends that the kernel leaves. It is compiled once, not for each
/// instruction set.
template <class To, class From>
__attribute__((noinline)) void convert_each(To* to, std::int64_t to_stride, const From* from,
                                            std::int64_t from_stride, std::int64_t count) noexcept {
  for (std::int64_t i = 0; i < count; ++i)
    to[i * to_stride] = static_cast<float>(from[i * from_stride]);
}

template <class To, class From>
void convert_dense(simd_level level, To* to, const From* from, std::int64_t count, stores mode,
                   std::int64_t lookahead) noexcept {
  const std::int64_t head = mode == stores::streaming ? elements_before_line(to, count) : 0;
  const std::int64_t tail = count - (count - head) % lane_count;
  if (head > 0) convert_each(to, 1, from, 1, head);
  if (tail > head)
    run_kernel<convert_kernel>(level, to + head, from + head, tail - head, mode, lookahead);
  if (tail < count) convert_each(to + tail, 1, from + tail, 1, count - tail);
}

/// Copies `count` elements, bit for bit if the types are equal. If not, both must be real.
LOCKSTEP_LAZY
void copy_run(simd_level level, const element_run& to, const element_run& from, std::int64_t count,
              stores mode = stores::cached) noexcept {
  const bool dense = to.stride == 1 && from.stride == 1;
  if (to.type == from.type) {
    const std::int64_t size = size_of(to.type);
    if (dense) return write_bytes(level, to.data, from.data, count * size, mode, from.lookahead);
    const auto copy_words = [&]<class Word>(Word) {
      for (std::int64_t i = 0; i < count; ++i) {
        std::memcpy(to.data + i * to.stride * size, from.data + i * from.stride * size,
                    sizeof(Word));
      }
    };
    if (size <= 2) return size == 1 ? copy_words(std::uint8_t{}) : copy_words(std::uint16_t{});
    if (size == 16) return copy_words(std::array<std::uint64_t, 2>{});
    return size == 4 ? copy_words(std::uint32_t{}) : copy_words(std::uint64_t{});
  }
  visit_real(to.type, [&]<class To>(To) {
    visit_real(from.type, [&]<class From>(From) {
      auto* const target = reinterpret_cast<To*>(to.data);
      const auto* const source = reinterpret_cast<const From*>(from.data);
      if constexpr (sizeof(To) != sizeof(From)) {
        if (dense) return convert_dense(level, target, source, count, mode, from.lookahead);
      }
      if constexpr (!std::is_same_v<To, From>) {
        convert_each(target, to.stride, source, from.stride, count);
      }
    });
  });
}

LOCKSTEP_LAZY
void zero_run(simd_level level, const element_run& to, std::int64_t count,
              stores mode = stores::cached) noexcept {
  const std::int64_t size = size_of(to.type);
  if (to.stride == 1) return write_bytes(level, to.data, nullptr, count * size, mode);
  std::byte zero[16] = {};
  copy_run(level, to, {zero, to.type, 0}, count);
}

/// Copies between a view and its elements in row-major order at `flat`.
LOCKSTEP_LAZY
void copy_flat(simd_level level, const any_view& values, direction way, element_run flat,
               stores mode = stores::cached) noexcept {
  for_each_run(values, [&](std::int64_t offset, std::int64_t count, std::int64_t stride) {
    const element_run run{bytes_of(values) + offset * size_of(values.type()), values.type(),
                          stride};
    way == direction::to_flat ? copy_run(level, flat, run, count, mode)
                              : copy_run(level, run, flat, count, mode);
    flat.data += count * size_of(flat.type);
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
