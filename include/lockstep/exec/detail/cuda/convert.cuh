// One kernel for the encodings with which NCCL's few types and operators can carry out every
// reduction of ours. It moves one element a lane. Pack's kernel scales and widens f32, bf16 and
// f16.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/cuda/copy.cuh"
#include "lockstep/exec/detail/cuda/engine.cuh"

namespace lockstep::detail {

LOCKSTEP_PORTABLE constexpr bool is_floating(dtype type) noexcept {
  return type >= dtype::f16 && type <= dtype::f64;
}

struct conversion {
  enum class rule : std::uint8_t {
    constant,  ///< Reads no source. Writes `bits`, in turn with 0 if `divisor` is 2.
    number,    ///< An integer over `divisor`, toward zero. An f64 also times `factor`.
    nonzero,   ///< 0 for zero, else 1.
    /// From a float to an integer with the same order. NaN becomes the greatest if `bits` is 0,
    /// else the least.
    to_key,
    from_key,    ///< The inverse.
    to_halves,   ///< A 64-bit integer as two int64, whose sums cannot overflow.
    from_halves  ///< Joins the two sums, and divides by `divisor`.
  };

  rule how;
  dtype from;
  dtype to;
  double factor = 1;
  std::int64_t divisor = 1;
  std::uint64_t bits = 0;

  [[nodiscard]] LOCKSTEP_FORMULA bool changes_nothing() const {
    return how == rule::number && from == to && factor == 1 && divisor == 1;
  }
};

LOCKSTEP_DEVICE std::uint64_t load_bits(const std::byte* from, std::int64_t size, std::int64_t at) {
  if (size == 1) return reinterpret_cast<const std::uint8_t*>(from)[at];
  if (size == 2) return reinterpret_cast<const std::uint16_t*>(from)[at];
  return size == 4 ? reinterpret_cast<const std::uint32_t*>(from)[at]
                   : reinterpret_cast<const std::uint64_t*>(from)[at];
}

LOCKSTEP_DEVICE void store_bits(std::byte* to, std::int64_t size, std::int64_t at,
                                std::uint64_t bits) {
  if (size == 1) reinterpret_cast<std::uint8_t*>(to)[at] = static_cast<std::uint8_t>(bits);
  if (size == 2) reinterpret_cast<std::uint16_t*>(to)[at] = static_cast<std::uint16_t>(bits);
  if (size == 4) reinterpret_cast<std::uint32_t*>(to)[at] = static_cast<std::uint32_t>(bits);
  if (size == 8) reinterpret_cast<std::uint64_t*>(to)[at] = bits;
}

LOCKSTEP_DEVICE std::int64_t integer_of(std::uint64_t bits, dtype type) {
  const auto spare = static_cast<int>(type <= dtype::u64 ? 0 : 64 - 8 * size_of(type));
  return static_cast<std::int64_t>(bits << spare) >> spare;
}

LOCKSTEP_DEVICE double float_of(std::uint64_t bits, dtype type) {
  if (type == dtype::f64) return bit_cast<double>(bits);
  const auto low = static_cast<std::uint32_t>(bits);
  return type == dtype::f32 ? bit_cast<float>(low) : widened(low, type);
}

LOCKSTEP_DEVICE std::uint64_t bits_of_float(double value, dtype type) {
  if (type == dtype::f64) return bit_cast<std::uint64_t>(value);
  if (type == dtype::f32) return bit_cast<std::uint32_t>(static_cast<float>(value));
  return type == dtype::bf16 ? bf16(value).bits() : f16(value).bits();
}

/// Maps a float's bits to an integer with the same order, and back.
LOCKSTEP_DEVICE std::int64_t flip_if_negative(std::int64_t word, std::int64_t greatest) {
  return word < 0 ? word ^ greatest : word;
}

LOCKSTEP_DEVICE std::uint64_t scaled_double(const conversion& code, double value) {
  const double result = value / static_cast<double>(code.divisor) * code.factor;
  // A mean overflows only by rounding. The greatest finite value has the bits of infinity, less 1.
  return bit_cast<std::uint64_t>(result) - (isfinite(value) && isinf(result) ? 1 : 0);
}

LOCKSTEP_DEVICE std::uint64_t mean_of_halves(std::int64_t high, std::int64_t low,
                                             std::int64_t divisor) {
  high += low >> 32;
  const std::int64_t left_over = (high % divisor + divisor) % divisor;
  const std::int64_t rest = left_over << 32 | (low & 0xffffffff);
  const auto floor = static_cast<std::uint64_t>((high - left_over) / divisor) << 32 |
                     static_cast<std::uint64_t>(rest / divisor);
  return floor + (high < 0 && rest % divisor != 0 ? 1 : 0);
}

LOCKSTEP_DEVICE std::uint64_t converted(const conversion& code, const std::byte* from,
                                        std::int64_t at) {
  using rule = conversion::rule;
  if (code.how == rule::constant) return (at & (code.divisor - 1)) == 0 ? code.bits : 0;
  if (code.how == rule::from_halves) {
    const auto* const halves = reinterpret_cast<const std::int64_t*>(from) + 2 * at;
    return mean_of_halves(halves[0], halves[1], code.divisor);
  }
  const std::uint64_t bits =
      load_bits(from, size_of(code.from), code.how == rule::to_halves ? at / 2 : at);
  const std::int64_t word = integer_of(bits, code.from);
  if (code.how == rule::to_halves) {
    if (at % 2 == 1) return bits & 0xffffffff;
    return code.from == dtype::u64 ? bits >> 32 : static_cast<std::uint64_t>(word >> 32);
  }
  if (code.how == rule::nonzero) {
    const bool is_true = is_floating(code.from) ? float_of(bits, code.from) != 0 : bits != 0;
    return is_floating(code.to) ? bits_of_float(is_true ? 1 : 0, code.to) : is_true ? 1 : 0;
  }
  if (code.how == rule::number) {
    if (code.from == dtype::f64) return scaled_double(code, bit_cast<double>(bits));
    return static_cast<std::uint64_t>(code.divisor == 1 ? word : word / code.divisor);
  }
  const dtype real = code.how == rule::to_key ? code.from : code.to;
  const std::int64_t greatest = INT64_MAX >> (64 - 8 * size_of(real));
  if (code.how == rule::to_key && isnan(float_of(bits, real))) {
    return static_cast<std::uint64_t>(code.bits == 0 ? greatest : ~greatest);
  }
  return static_cast<std::uint64_t>(flip_if_negative(word, greatest));
}

LOCKSTEP_LAZY
__global__ void conversion_kernel(conversion code, std::byte* to, const std::byte* from,
                                  std::int64_t count, std::int64_t padded) {
  const std::int64_t threads = std::int64_t{gridDim.x} * blockDim.x;
  for (std::int64_t at = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; at < padded;
       at += threads) {
    store_bits(to, size_of(code.to), at, at < count ? converted(code, from, at) : 0);
  }
}

/// Writes `count` elements, and zeros up to `padded`. `to` may be `from`, if the element sizes
/// are equal.
template <on_cuda Engine>
void convert_elements(const call_info& call, Engine& engine, const conversion& code, std::byte* to,
                      const std::byte* from, std::int64_t count, std::int64_t padded = 0) {
  padded = std::max(count, padded);
  engine.launch(call, conversion_kernel<>,
                std::min(ceil_div(padded, block_threads), engine.blocks_to_fill_gpu()),
                block_threads, code, to, from, count, padded);
}

}  // namespace lockstep::detail
