// From a run-time `dtype` to its C++ type.
#pragma once

#include <cstdint>

#include "lockstep/core/dtype.hpp"

namespace lockstep::detail {

/// The types that the math reads: each widens to float exactly.
LOCKSTEP_PORTABLE constexpr bool is_real(dtype type) noexcept {
  return type == dtype::f32 || type == dtype::bf16 || type == dtype::f16;
}

/// Bool, the integers, and the floats of 16 bits or more: the types that have every reduction.
LOCKSTEP_PORTABLE constexpr bool is_number(dtype type) noexcept { return type <= dtype::f64; }

LOCKSTEP_PORTABLE constexpr bool is_complex(dtype type) noexcept {
  return type >= dtype::complex32 && type <= dtype::complex128;
}

constexpr bool is_float8(dtype type) noexcept { return type > dtype::byte; }

/// The type of a complex number's two parts. Any other type is its own one part. An element needs
/// only its part's alignment.
LOCKSTEP_PORTABLE constexpr dtype part_type(dtype type) noexcept {
  return is_complex(type) ? static_cast<dtype>(static_cast<int>(type) - 4) : type;
}

/// The value of an encoding of a type that `is_float8`.
constexpr float float8_value(dtype type, std::uint8_t bits) noexcept {
  return [&]<class... Kinds>(type_list<std::byte, Kinds...>) {
    float value = 0;
    ((value = type == dtype_of<Kinds> ? static_cast<float>(Kinds{bits}) : value), ...);
    return value;
  }(moved_types{});
}

/// Calls `visitor(T{})` for the `T` of a type that `is_real`.
template <class Visitor>
LOCKSTEP_INLINE decltype(auto) visit_real(dtype type, Visitor&& visitor) {
  if (type == dtype::bf16) return visitor(bf16{});
  if (type == dtype::f16) return visitor(f16{});
  return visitor(float{});
}

/// Calls `visitor(T{})` for the `T` of a type that `is_number`.
template <class Visitor>
decltype(auto) visit_dtype(dtype type, Visitor&& visitor) {
  if (!is_number(type)) __builtin_trap();  // Or it would be taken for a float.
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

}  // namespace lockstep::detail
