// Element types as run-time values.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "lockstep/core/detail/kernel_type.hpp"
#include "lockstep/core/half.hpp"

namespace lockstep {

// g++ takes the scoped enumerators f16 and bf16 for shadows of the types.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
/// The type of a view's elements.
enum class dtype : std::uint8_t {
  boolean,
  u8,
  u16,
  u32,
  u64,
  i8,
  i16,
  i32,
  i64,
  f16,
  bf16,
  f32,
  f64
};
#pragma GCC diagnostic pop

/// A type that has a `dtype`: bool, an integer of up to 64 bits, f16 or `__half`, bf16 or
/// `__nv_bfloat16`, float or double.
template <class T>
concept element =
    (std::is_arithmetic_v<T> && sizeof(T) <= 8) || std::is_same_v<detail::kernel_type<T>, bf16> ||
    std::is_same_v<detail::kernel_type<T>, f16>;

/// The `dtype` of `T`, const or not.
template <element T>
inline constexpr dtype dtype_of = [] {
  using plain = detail::kernel_type<T>;
  if (std::is_same_v<plain, bool>) return dtype::boolean;
  if (std::is_same_v<plain, f16>) return dtype::f16;
  if (std::is_same_v<plain, bf16>) return dtype::bf16;
  if (std::is_floating_point_v<plain>) return sizeof(T) == 4 ? dtype::f32 : dtype::f64;
  const dtype narrowest = std::is_signed_v<plain> ? dtype::i8 : dtype::u8;
  return static_cast<dtype>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
}();

/// The bytes in one element.
LOCKSTEP_PORTABLE constexpr std::int64_t size_of(dtype type) noexcept {
  // One hexadecimal digit for each type, the first last: a kernel cannot read a host's table.
  return std::int64_t{0x84'22'8421'8421'1} >> 4 * static_cast<int>(type) & 0xf;
}

/// The name that messages use, such as "bf16" or "int64".
constexpr std::string_view name_of(dtype type) noexcept {
  return detail::dtype_names[static_cast<int>(type)];
}

}  // namespace lockstep

#include "lockstep/core/detail/visit_dtype.hpp"
