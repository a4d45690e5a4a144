// Copying, converting, scaling and zeroing by a warp, one tile at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/cuda/scaling.cuh"
#include "lockstep/exec/detail/skeletons/element_run.hpp"
#include "lockstep/tensor/detail/rows.hpp"

namespace lockstep::detail {

LOCKSTEP_DEVICE float widened(std::uint32_t bits, dtype half_type) {
  const auto half = static_cast<std::uint16_t>(bits);
  return half_type == dtype::bf16 ? float{bf16::from_bits(half)} : float{f16::from_bits(half)};
}

/// Copies bit for bit if the types are equal. If not, both must be f32, bf16 or f16. A null source
/// reads as zero. Only floats can be scaled.
LOCKSTEP_DEVICE void copy_element(std::byte* to, dtype to_type, const std::byte* from,
                                  dtype from_type, const scaling& scale = {}) {
  if (!scale.is_none()) {
    if (to_type != dtype::f64)
      return write_real(to, to_type, scale.of(read_real(from, from_type), to_type));
    *reinterpret_cast<double*>(to) = scale.of(*reinterpret_cast<const double*>(from));
    return;
  }
  if (to_type != from_type) return write_real(to, to_type, read_real(from, from_type));
  const auto copy = [&]<class Word>(Word zero) {
    const auto copy_part = [&](int at) {
      reinterpret_cast<Word*>(to)[at] =
          from == nullptr ? zero : reinterpret_cast<const Word*>(from)[at];
    };
    copy_part(0);
    if (sizeof(Word) > 1 && is_complex(to_type)) copy_part(1);
  };
  const std::int64_t size = size_of(part_type(to_type));
  if (size <= 2) return size == 1 ? copy(std::uint8_t{}) : copy(std::uint16_t{});
  return size == 4 ? copy(std::uint32_t{}) : copy(std::uint64_t{});
}

/// A copy of `count` elements, as `copy_element` does it, in tiles that are aligned where written.
struct tiled_copy {
  using byte_tile = tile<1>;
  using float_tile = tile<4, 4>;
  using half_tile = tile<2, 4>;
  static constexpr int elements_each = float_tile::elements;

  element_run to;
  element_run from;
  std::int64_t count;

  static LOCKSTEP_FORMULA tiled_copy of_zeros(const element_run& to, std::int64_t count) {
    return {to, {nullptr, to.type}, count};
  }

  /// Enough at any address. Running a tile past the end does nothing.
  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t most_tiles() const {
    if (!moves_bytes()) return ceil_div(count + 15, elements_each);
    return ceil_div(count * size_of(to.type) + 15, byte_tile::elements);
  }

  /// Copies the tiles [begin, end).
  LOCKSTEP_DEVICE void run(std::int64_t begin, std::int64_t end, const scaling& scale = {}) const {
    const auto each_tile = [&](int elements, std::int64_t all, const auto& copy) {
      const std::int64_t stop = lesser(end * elements - head(), all);
      for (std::int64_t first = begin * elements - head(); first < stop; first += elements)
        copy(first);
    };
    if (moves_bytes()) {
      each_tile(byte_tile::elements, count * size_of(to.type),
                [&](std::int64_t first) { move_bytes(first, scale); });
    } else if (converts_widely()) {
      each_tile(elements_each, count, [&](std::int64_t first) {
        if (to.type == dtype::f32 ? widen(first, scale) : narrow(first, scale)) return;
        tiled_copy{{to.data, to.type}, {from.data, from.type}, count}.copy_elements(first, scale);
      });
    } else {
      each_tile(elements_each, count, [&](std::int64_t first) { copy_elements(first, scale); });
    }
  }

  LOCKSTEP_DEVICE void run_all() const { run(0, most_tiles()); }

 private:
  [[nodiscard]] LOCKSTEP_FORMULA bool is_dense() const {
    return to.stride == 1 && from.stride == 1;
  }
  [[nodiscard]] LOCKSTEP_FORMULA bool moves_bytes() const {
    return is_dense() && to.type == from.type;
  }
  [[nodiscard]] LOCKSTEP_FORMULA bool converts_widely() const {
    return is_dense() && size_of(to.type) != size_of(from.type);
  }

  [[nodiscard]] LOCKSTEP_FORMULA int head() const {
    const element_span target{to.data, count};
    if (moves_bytes()) return byte_tile::head_of(target);
    if (!converts_widely()) return 0;
    return to.type == dtype::f32 ? float_tile::head_of(target) : half_tile::head_of(target);
  }

  LOCKSTEP_DEVICE void copy_elements(std::int64_t first, const scaling& scale) const {
    const std::int64_t end = lesser(first + elements_each, count);
#pragma unroll 1
    for (std::int64_t at = greater<std::int64_t>(first, 0) + lane_index(); at < end;
         at += warp_lanes) {
      copy_element(to.at(at), to.type, from.data == nullptr ? nullptr : from.at(at), from.type,
                   scale);
    }
  }

  LOCKSTEP_DEVICE void move_bytes(std::int64_t first, const scaling& scale) const {
    const std::int64_t bytes = count * size_of(to.type);
    byte_tile moved = {};
    if (from.data != nullptr) moved.load({from.data, bytes}, first);
    scale.apply(moved, to.type, to.type);
    moved.store({to.data, bytes}, first);
  }

  static LOCKSTEP_DEVICE float float_at(const float_tile& floats, int at) {
    return __uint_as_float(floats.step[at / 4].word[at % 4]);
  }

  /// The GPU's conversions lose a NaN's payload, so such a tile is left to `copy_element`.
  static LOCKSTEP_DEVICE bool holds_nan(const float_tile& floats) {
    bool found = false;
#pragma unroll
    for (int i = 0; i < 4 * float_tile::steps; ++i) found |= ::isnan(float_at(floats, i));
    return __any_sync(all_lanes, found) != 0;
  }

  // These two return whether they wrote the tile.
  [[nodiscard]] LOCKSTEP_DEVICE bool widen(std::int64_t first, const scaling& scale) const {
    half_tile halves;
    float_tile floats;
    halves.load({from.data, count}, first);
    const auto convert = [&]<class Word>(Word) {
#pragma unroll
      for (int i = 0; i < 4 * float_tile::steps; ++i) {
        const float value = Word::get(halves.step[i / 4].word[i % 4 / 2], i % 2);
        floats.step[i / 4].word[i % 4] = __float_as_uint(value);
      }
    };
    from.type == dtype::bf16 ? convert(real_word<bf16>{}) : convert(real_word<f16>{});
    if (holds_nan(floats)) return false;
    scale.apply(floats, dtype::f32, to.type);
    floats.store({to.data, count}, first);
    return true;
  }

  [[nodiscard]] LOCKSTEP_DEVICE bool narrow(std::int64_t first, const scaling& scale) const {
    float_tile floats;
    half_tile halves;
    floats.load({from.data, count}, first);
    if (holds_nan(floats)) return false;
    scale.apply(floats, dtype::f32, to.type);
    const auto convert = [&]<class Word>(Word) {
#pragma unroll
      for (int i = 0; i < 2 * half_tile::steps; ++i)
        halves.step[i / 2].word[i % 2] =
            Word::join(float_at(floats, 2 * i), float_at(floats, 2 * i + 1));
    };
    to.type == dtype::bf16 ? convert(real_word<bf16>{}) : convert(real_word<f16>{});
    halves.store({to.data, count}, first);
    return true;
  }
};

}  // namespace lockstep::detail
