// Reducing the ranks' elements on the CPU.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

#include "lockstep/comm/detail/transport/transport.hpp"
#include "lockstep/exec/detail/cpu/copy.hpp"
#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// What each rank contributes, in rank order.
using contributions = std::span<const std::byte* const>;

template <class T>
LOCKSTEP_INLINE const T* elements_of(const std::byte* source) noexcept {
  return reinterpret_cast<const T*>(source);
}

/// The mean of finite values is finite, even where their sum is not. Buffers such as attention
/// masks do hold the lowest float.
template <class T>
__attribute__((noinline)) double mean_without_overflow(contributions from,
                                                       std::int64_t at) noexcept {
  constexpr double shrink = 0x1p-32;
  long double sum = 0;
  for (const std::byte* source : from)
    sum += static_cast<double>(elements_of<T>(source)[at]) * shrink;
  return static_cast<double>(sum / static_cast<long double>(from.size()) / shrink);
}

struct combine_kernel {
  template <class V>
  static LOCKSTEP_INLINE V fold(op reduction, const V& result, const V& next) noexcept {
    if (reduction == op::sum || reduction == op::mean) return result + next;
    if (reduction == op::product) return result * next;
    if (reduction == op::logical_and)
      return select((result != 0.0F) & (next != 0.0F), 1.0F, V(0.0F));
    if (reduction == op::logical_or)
      return select((result != 0.0F) | (next != 0.0F), 1.0F, V(0.0F));
    const V chosen = reduction == op::min ? min(next, result) : max(next, result);
    return select(next != next, next, chosen);  // NOLINT(misc-redundant-expression)
  }

  template <class V, class T>
  static LOCKSTEP_INLINE void run(T* to, const contributions from, const std::int64_t count,
                                  const op reduction) {
    std::int64_t at = 0;
    if (from.size() == 2 && reduction == op::sum) {
      const T* const first = elements_of<T>(from[0]);
      const T* const second = elements_of<T>(from[1]);
      for (; at + lane_count <= count; at += lane_count) {
        (V::load(first + at) + V::load(second + at)).store(to + at);
      }
    }
    for (; at < count; at += lane_count) {
      const bool whole = at + lane_count <= count;
      const auto load = [&](std::size_t rank) LOCKSTEP_INLINE_LAMBDA {
        const T* const source = elements_of<T>(from[rank]) + at;
        return whole ? V::load(source) : load_first<V>(source, count - at, T{});
      };
      V result = load(0);
      for (std::size_t rank = 1; rank < from.size(); ++rank)
        result = fold(reduction, result, load(rank));
      if (reduction == op::mean) {
        result = result / static_cast<float>(from.size());
        if (any_non_finite(result).bits() != 0) {
          float means[lane_count];
          result.store(means);
          for (std::int64_t i = 0; i < std::min<std::int64_t>(lane_count, count - at); ++i) {
            if (!std::isfinite(means[i]))
              means[i] = static_cast<float>(mean_without_overflow<T>(from, at + i));
          }
          result = V::load(means);
        }
      }
      whole ? result.store(to + at) : store_first(result, to + at, count - at);
    }
  }
};

/// For integers, bool and double.
template <class T>
void combine_exactly(const reduction& how, std::byte* to, contributions from,
                     std::int64_t bytes) noexcept {
  // Any nonzero byte of a framework's bool means true.
  using stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
  const auto fold = [&]<class Wide>(Wide, const auto& step, const auto& finish) {
    for (std::int64_t at = 0; at < bytes / std::int64_t{sizeof(T)}; ++at) {
      const auto load = [&](std::size_t rank) {
        stored element;
        std::memcpy(&element, from[rank] + to_size(at) * sizeof(T), sizeof(T));
        return static_cast<Wide>(static_cast<T>(element));  // NOLINT(*-signed-char-misuse)
      };
      Wide result = load(0);
      for (std::size_t rank = 1; rank < from.size(); ++rank) result = step(result, load(rank));
      const auto narrowed = static_cast<T>(finish(result, at));
      std::memcpy(to + to_size(at) * sizeof(T), &narrowed, sizeof(T));
    }
  };
  __extension__ using wide_integer = __int128;
  using roomy = std::conditional_t<std::is_integral_v<T>, wide_integer, T>;
  using wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  const auto add = [](auto a, auto b) { return a + b; };
  const auto as_it_is = [](auto result, std::int64_t) { return result; };
  if (how.op == op::sum) return fold(wrapping{}, add, as_it_is);
  if (how.op == op::product)
    return fold(wrapping{}, [](auto a, auto b) { return a * b; }, as_it_is);
  if (how.op == op::mean) {
    return fold(roomy{}, add, [&](roomy sum, [[maybe_unused]] std::int64_t at) {
      if constexpr (std::is_same_v<T, double>) {
        if (!std::isfinite(sum)) return mean_without_overflow<T>(from, at);
      }
      return sum / static_cast<roomy>(from.size());
    });
  }
  const bool wants_least = how.op == op::min || how.op == op::logical_and;
  const auto choose = [=](auto a, auto b) {
    return std::isnan(static_cast<double>(b)) || (wants_least ? b < a : b > a) ? b : a;
  };
  is_logical(how.op) ? fold(bool{}, choose, as_it_is) : fold(T{}, choose, as_it_is);
}

/// For two or more sources.
LOCKSTEP_LAZY
void combine(const reduction& how, std::byte* to, contributions from, std::int64_t bytes) noexcept {
  visit_dtype(how.type, [&]<class T>(T) {
    if constexpr (is_real(dtype_of<T>)) {
      run_kernel<combine_kernel>(how.level, reinterpret_cast<T*>(to), from,
                                 bytes / std::int64_t{sizeof(T)}, how.op);
    } else {
      combine_exactly<T>(how, to, from, bytes);
    }
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
