// The CPU kernels that reduce the ranks' elements: sum, mean, min, max, product and the logical
// ops.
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

/// The address of each rank's elements, in rank order.
using source_list = std::span<const std::byte* const>;

template <class T>
LOCKSTEP_INLINE const T* elements_of(const std::byte* source) noexcept {
  return reinterpret_cast<const T*>(source);
}

/// The mean of element `at`, which is finite for finite values even where their sum is not. That
/// matters, since buffers such as attention masks hold the lowest float.
template <class T>
__attribute__((noinline)) double mean_without_overflow(source_list from, std::int64_t at) noexcept {
  constexpr double shrink = 0x1p-32;
  long double sum = 0;
  for (const std::byte* source : from)
    sum += static_cast<double>(elements_of<T>(source)[at]) * shrink;
  return static_cast<double>(sum / static_cast<long double>(from.size()) / shrink);
}

/// The SIMD kernel for f32, bf16 and f16. It accumulates in float, in rank order.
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
  static LOCKSTEP_INLINE void run(T* to, const source_list from, const std::int64_t count,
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

/// The scalar loop. For each element it folds `widen(value)` over the ranks by `step`, and stores
/// `finish(result, the element's index)`.
template <class T, class Widen, class Step, class Finish>
LOCKSTEP_INLINE void fold_scalars(std::byte* to, source_list from, std::int64_t bytes,
                                  const Widen& widen, const Step& step,
                                  const Finish& finish) noexcept {
  for (std::int64_t at = 0; at < bytes / std::int64_t{sizeof(T)}; ++at) {
    const auto load = [&](std::size_t rank) LOCKSTEP_INLINE_LAMBDA {
      T element;
      std::memcpy(&element, from[rank] + to_size(at) * sizeof(T), sizeof(T));
      return widen(element);
    };
    auto result = load(0);
    for (std::size_t rank = 1; rank < from.size(); ++rank) result = step(result, load(rank));
    const auto narrowed = static_cast<T>(finish(result, at));
    std::memcpy(to + to_size(at) * sizeof(T), &narrowed, sizeof(T));
  }
}

/// Reduces doubles, or signed or unsigned integers as wide as the unsigned `T`.
template <class T>
void combine_scalars(const reduction& how, std::byte* to, source_list from,
                     std::int64_t bytes) noexcept {
  const auto add = [](auto a, auto b) { return a + b; };
  const auto unchanged = [](auto result, std::int64_t) { return result; };
  // Integers wrap around, which gives signed and unsigned ones the same bits.
  const auto widen = [](T x) -> std::conditional_t<std::is_integral_v<T>, std::uint64_t, T> {
    return x;
  };
  if (how.op == op::sum) return fold_scalars<T>(to, from, bytes, widen, add, unchanged);
  if (how.op == op::product) {
    return fold_scalars<T>(to, from, bytes, widen, [](auto a, auto b) { return a * b; }, unchanged);
  }
  if (is_logical(how.op)) {
    // The result is 1 if enough ranks have an element that is not zero.
    const std::size_t enough = how.op == op::logical_and ? from.size() : 1;
    return fold_scalars<T>(
        to, from, bytes, [](T x) { return std::size_t{x != 0}; }, add,
        [=](std::size_t count, std::int64_t) { return count >= enough; });
  }
  const bool is_min = how.op == op::min;
  if constexpr (std::is_integral_v<T>) {
    const bool is_signed = how.type >= dtype::i8 && how.type <= dtype::i64;
    // Flipping the sign bit adds `bias` to a signed value, which makes it unsigned in the same
    // order.
    const auto bias = static_cast<T>(is_signed ? T{1} << (8 * sizeof(T) - 1) : 0);
    if (how.op == op::mean) {
      __extension__ using wide = __int128;
      const auto ranks = static_cast<wide>(from.size());
      return fold_scalars<T>(
          to, from, bytes, [=](T x) { return wide{static_cast<T>(x ^ bias)}; }, add,
          [=](wide sum, std::int64_t) { return (sum - ranks * bias) / ranks; });
    }
    // Flipping every bit reverses the order, so one loop serves min and max.
    const auto flip = static_cast<T>(is_min ? ~bias : bias);
    fold_scalars<T>(
        to, from, bytes, [=](T x) { return static_cast<T>(x ^ flip); },
        [](T a, T b) { return b > a ? b : a; }, [=](T most, std::int64_t) { return most ^ flip; });
  } else if (how.op == op::mean) {
    fold_scalars<T>(to, from, bytes, widen, add, [&](T sum, std::int64_t at) {
      return std::isfinite(sum) ? sum / static_cast<T>(from.size())
                                : mean_without_overflow<T>(from, at);
    });
  } else {
    const auto choose = [=](T a, T b) { return std::isnan(b) || (is_min ? b < a : b > a) ? b : a; };
    fold_scalars<T>(to, from, bytes, widen, choose, unchanged);
  }
}

/// Reduces `bytes` of a type that `is_number` from two or more sources into `to`, which may be one.
LOCKSTEP_LAZY
void combine(const reduction& how, std::byte* to, source_list from, std::int64_t bytes) noexcept {
  if (is_real(how.type)) {
    return visit_real(how.type, [&]<class T>(T) {
      run_kernel<combine_kernel>(how.level, reinterpret_cast<T*>(to), from,
                                 bytes / std::int64_t{sizeof(T)}, how.op);
    });
  }
  if (how.type == dtype::f64) return combine_scalars<double>(how, to, from, bytes);
  if (how.type == dtype::boolean) {
    // Every reduction of bools is "any" or "all". Any nonzero byte of a framework's bool is true.
    const bool is_any = how.op == op::sum || how.op == op::max || how.op == op::logical_or;
    return combine_scalars<std::uint8_t>({dtype::u8, is_any ? op::logical_or : op::logical_and}, to,
                                         from, bytes);
  }
  switch (size_of(how.type)) {
    case 1: return combine_scalars<std::uint8_t>(how, to, from, bytes);
    case 2: return combine_scalars<std::uint16_t>(how, to, from, bytes);
    case 4: return combine_scalars<std::uint32_t>(how, to, from, bytes);
    default: return combine_scalars<std::uint64_t>(how, to, from, bytes);
  }
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
