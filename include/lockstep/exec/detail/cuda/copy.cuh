// Copying, converting and zeroing by a warp, one tile at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/cuda/tile.cuh"
#include "lockstep/exec/detail/skeletons/element_run.hpp"
#include "lockstep/tensor/detail/rows.hpp"

namespace lockstep::detail {

LOCKSTEP_DEVICE std::uint32_t narrowed(float value, dtype half_type) {
  return half_type == dtype::bf16 ? bf16(value).bits() : f16(value).bits();
}

LOCKSTEP_DEVICE float widened(std::uint32_t bits, dtype half_type) {
  const auto half = static_cast<std::uint16_t>(bits);
  return half_type == dtype::bf16 ? float{bf16::from_bits(half)} : float{f16::from_bits(half)};
}

LOCKSTEP_DEVICE void write_real(std::byte* to, dtype type, float value) {
  if (type == dtype::f32) {
    *reinterpret_cast<float*>(to) = value;
  } else {
    *reinterpret_cast<std::uint16_t*>(to) = static_cast<std::uint16_t>(narrowed(value, type));
  }
}

/// Copies bit for bit if the types are equal. If not, both must be f32, bf16 or f16. A null source
/// reads as zero.
LOCKSTEP_DEVICE void copy_element(std::byte* to, dtype to_type, const std::byte* from,
                                  dtype from_type) {
  if (to_type != from_type) return write_real(to, to_type, read_real(from, from_type));
  const auto copy = [&]<class Word>(Word zero) {
    *reinterpret_cast<Word*>(to) = from == nullptr ? zero : *reinterpret_cast<const Word*>(from);
  };
  const std::int64_t size = size_of(to_type);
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

  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t tiles() const { return tiles_after(head()); }

  /// An upper bound of `tiles()` at any address. Running a tile past the end does nothing.
  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t most_tiles() const { return tiles_after(15); }

  LOCKSTEP_DEVICE void run(std::int64_t index) const {
    if (moves_bytes()) return move_bytes(index * byte_tile::elements - head());
    const std::int64_t first = index * elements_each - head();
    if (converts_widely()) return to.type == dtype::f32 ? widen(first) : narrow(first);
    const std::int64_t end = lesser(first + elements_each, count);
    for (std::int64_t at = first + lane_index(); at < end; at += warp_lanes) {
      copy_element(to.at(at), to.type, from.data == nullptr ? nullptr : from.at(at), from.type);
    }
  }

  LOCKSTEP_DEVICE void run_all() const {
    const std::int64_t end = tiles();
    for (std::int64_t index = 0; index < end; ++index) run(index);
  }

 private:
  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t tiles_after(int skipped) const {
    if (!moves_bytes()) return ceil_div(count + skipped, elements_each);
    return ceil_div(count * size_of(to.type) + skipped, byte_tile::elements);
  }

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

  LOCKSTEP_DEVICE void move_bytes(std::int64_t first) const {
    const std::int64_t bytes = count * size_of(to.type);
    byte_tile moved = {};
    if (from.data != nullptr) moved.load({from.data, bytes}, first);
    moved.store({to.data, bytes}, first);
  }

  LOCKSTEP_DEVICE void widen(std::int64_t first) const {
    half_tile halves;
    float_tile floats;
    halves.load({from.data, count}, first);
#pragma unroll
    for (int i = 0; i < 4 * float_tile::steps; ++i) {
      const std::uint32_t bits = halves.step[i / 4].word[i % 4 / 2] >> 16 * (i % 2);
      floats.step[i / 4].word[i % 4] = __float_as_uint(widened(bits, from.type));
    }
    floats.store({to.data, count}, first);
  }

  LOCKSTEP_DEVICE void narrow(std::int64_t first) const {
    float_tile floats;
    half_tile halves = {};
    floats.load({from.data, count}, first);
#pragma unroll
    for (int i = 0; i < 4 * float_tile::steps; ++i) {
      const float value = __uint_as_float(floats.step[i / 4].word[i % 4]);
      halves.step[i / 4].word[i % 4 / 2] |= narrowed(value, to.type) << 16 * (i % 2);
    }
    halves.store({to.data, count}, first);
  }
};

}  // namespace lockstep::detail
