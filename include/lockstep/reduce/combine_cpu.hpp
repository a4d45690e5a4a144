// Reducing the ranks' elements on the CPU.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "lockstep/comm/shared_transport.hpp"
#include "lockstep/exec/cpu_copy.hpp"
#include "lockstep/exec/row_job.hpp"
#include "lockstep/reduce/op.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// What each rank sent in the last round.
struct contributions {
  const shared_transport& transport;
  int ranks;
  std::int64_t bytes;

  template <class T>
  [[nodiscard]] const T* of(int rank) const noexcept {
    return reinterpret_cast<const T*>(transport.inbox(rank, bytes));
  }
};

/// The mean of finite values is finite, even where their sum is not. Buffers such as attention
/// masks do hold the lowest float.
template <class T>
__attribute__((noinline)) void redo_overflowed_means(T* to, const contributions& from,
                                                     std::int64_t begin,
                                                     std::int64_t end) noexcept {
  constexpr double shrink = 1.0 / most_local_ranks;
  for (std::int64_t at = begin; at < end; ++at) {
    if (std::isfinite(static_cast<double>(to[at]))) continue;
    long double sum = 0;
    for (int rank = 0; rank < from.ranks; ++rank)
      sum += static_cast<double>(from.of<T>(rank)[at]) * shrink;
    to[at] = static_cast<T>(sum / from.ranks / shrink);
  }
}

struct combine_kernel {
  template <class V, class T>
  static LOCKSTEP_INLINE void run(T* to, const contributions& from, op reduction) {
    const std::int64_t count = from.bytes / std::int64_t{sizeof(T)};
    const int ranks = from.ranks;
    const T* const first = from.of<T>(0);
    constexpr auto rank_stride = std::int64_t{sizeof(seat) / sizeof(T)};
    for (std::int64_t at = 0; at < count; at += lane_count) {
      const bool whole = at + lane_count <= count;
      const auto load = [&](int rank) LOCKSTEP_INLINE_LAMBDA {
        const T* const source = first + rank * rank_stride + at;
        return whole ? V::load(source) : load_first<V>(source, count - at, T{});
      };
      V result = load(0);
      for (int rank = 1; rank < ranks; ++rank) {
        const V next = load(rank);
        if (reduction == op::sum || reduction == op::mean) {
          result = result + next;
        } else {
          const V chosen = reduction == op::min ? min(next, result) : max(next, result);
          result = select(next != next, next, chosen);  // NOLINT(misc-redundant-expression)
        }
      }
      if (reduction == op::mean) result = result / static_cast<float>(ranks);
      whole ? result.store(to + at) : store_first(result, to + at, count - at);
      if (reduction == op::mean && any_non_finite(result).bits() != 0) {
        redo_overflowed_means(to, from, at, std::min(at + lane_count, count));
      }
    }
  }
};

/// For integers, bool and double.
template <class T>
void combine_exactly(std::byte* to, const contributions& from, op reduction) noexcept {
  __extension__ using wide_integer = __int128;
  using wide = std::conditional_t<std::is_integral_v<T>, wide_integer, T>;
  // Any nonzero byte of a framework's bool means true.
  using stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
  for (std::int64_t at = 0; at < from.bytes / std::int64_t{sizeof(T)}; ++at) {
    const auto load = [&](int rank) { return wide{static_cast<T>(from.of<stored>(rank)[at])}; };
    wide result = load(0);
    for (int rank = 1; rank < from.ranks; ++rank) {
      const wide next = load(rank);
      if (reduction == op::sum || reduction == op::mean) {
        result += next;
      } else if (std::isnan(static_cast<double>(next)) ||
                 (reduction == op::min ? next < result : next > result)) {
        result = next;
      }
    }
    const auto narrowed = static_cast<T>(reduction == op::mean ? result / from.ranks : result);
    std::memcpy(to + to_size(at) * sizeof(T), &narrowed, sizeof(T));
  }
}

template <class = void>
void combine(simd_level level, std::byte* to, dtype type, const contributions& from,
             op reduction) noexcept {
  visit_dtype(type, [&]<class T>(T) {
    if constexpr (is_real(dtype_of<T>)) {
      run_kernel<combine_kernel>(level, reinterpret_cast<T*>(to), from, reduction);
    } else {
      combine_exactly<T>(to, from, reduction);
      if constexpr (std::is_same_v<T, double>) {
        if (reduction == op::mean)
          redo_overflowed_means(reinterpret_cast<T*>(to), from, 0, from.bytes / size_of(type));
      }
    }
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
