// Element types as run-time values.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "lockstep/core/half.hpp"

// CUDA's 16-bit types, which are elements without this header needing CUDA.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
struct __half;
struct __nv_bfloat16;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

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

namespace detail {

/// The type as which kernels read a `T`: not const, and lockstep's own for CUDA's 16-bit types.
template <class T>
using kernel_type = std::conditional_t<
    std::is_same_v<const T, const __half>, f16,
    std::conditional_t<std::is_same_v<const T, const __nv_bfloat16>, bf16, std::remove_const_t<T>>>;

}  // namespace detail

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

namespace detail {

inline constexpr std::string_view dtype_names[] = {"bool", "uint8", "uint16", "uint32", "uint64",
                                                   "int8", "int16", "int32",  "int64",  "f16",
                                                   "bf16", "f32",   "f64"};

/// The types that the math reads: each widens to float exactly.
LOCKSTEP_PORTABLE constexpr bool is_real(dtype type) noexcept {
  return type == dtype::f32 || type == dtype::bf16 || type == dtype::f16;
}

/// Calls `visitor(T{})` for the `T` of a type that `is_real`.
template <class Visitor>
LOCKSTEP_INLINE decltype(auto) visit_real(dtype type, Visitor&& visitor) {
  if (type == dtype::bf16) return visitor(bf16{});
  if (type == dtype::f16) return visitor(f16{});
  return visitor(float{});
}

/// Calls `visitor(T{})` for the `T` of any type.
template <class Visitor>
decltype(auto) visit_dtype(dtype type, Visitor&& visitor) {
  if (type == dtype::boolean) return visitor(bool{});
  if (type == dtype::u8) return visitor(std::uint8_t{});
  if (type == dtype::u16) return visitor(std::uint16_t{});
  if (type == dtype::u32) return visitor(std::uint32_t{});
  if (type == dtype::u64) return visitor(std::uint64_t{});
  if (type == dtype::i8) return visitor(std::int8_t{});
  if (type == dtype::i16) return visitor(std::int16_t{});
  if (type == dtype::i32) return visitor(std::int32_t{});
  if (type == dtype::i64) return visitor(std::int64_t{});
  if (type == dtype::f64) return visitor(double{});
  return visit_real(type, visitor);
}

}  // namespace detail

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
