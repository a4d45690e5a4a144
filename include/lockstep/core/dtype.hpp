// Element types as run-time values.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "lockstep/core/detail/kernel_type.hpp"
#include "lockstep/core/float8.hpp"
#include "lockstep/core/half.hpp"

namespace lockstep {

// g++ takes the scoped enumerators such as f16 for shadows of the types.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
/// The type of a view's elements. Those after `f64` are for the calls that only move elements, such
/// as `broadcast` and `pack`. The complex ones can also be summed and averaged over ranks.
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
  f64,
  complex32,   ///< Two f16.
  bcomplex32,  ///< Two bf16.
  complex64,   ///< Two f32.
  complex128,  ///< Two f64.
  byte,
  f8_e4m3fn,
  f8_e4m3fnuz,
  f8_e5m2,
  f8_e5m2fnuz,
  f8_e8m0fnu,
  f8_e5m3fnu,
  f8_e3m4,
  f8_e4m3,
  f8_e4m3b11fnuz
};
#pragma GCC diagnostic pop

/// A type that has a `dtype`: bool, an integer of up to 64 bits, f16 or `__half`, bf16 or
/// `__nv_bfloat16`, float, double, a `std::complex` or the like of those floats, a `float8` or one
/// of CUDA's, or `std::byte`.
template <class T>
concept element =
    detail::scalar_number<T> || detail::moved_types::index_of<detail::kernel_type<T>> >= 0 ||
    detail::complex_number<T>;

/// The `dtype` of `T`, const or not.
template <element T>
inline constexpr dtype dtype_of = [] {
  using plain = detail::kernel_type<T>;
  if constexpr (detail::moved_types::index_of<plain> >= 0) {
    return static_cast<dtype>(static_cast<int>(dtype::byte) + detail::moved_types::index_of<plain>);
  } else if constexpr (!detail::scalar_number<T>) {
    return static_cast<dtype>(static_cast<int>(dtype_of<typename T::value_type>) + 4);
  } else {
    if (std::is_same_v<plain, bool>) return dtype::boolean;
    if (std::is_same_v<plain, f16>) return dtype::f16;
    if (std::is_same_v<plain, bf16>) return dtype::bf16;
    if (std::is_floating_point_v<plain>) return sizeof(T) == 4 ? dtype::f32 : dtype::f64;
    const dtype narrowest = std::is_signed_v<plain> ? dtype::i8 : dtype::u8;
    return static_cast<dtype>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
  }
}();

/// The bytes in one element.
LOCKSTEP_PORTABLE constexpr std::int64_t size_of(dtype type) noexcept {
  // One octal digit for the logarithm of each size, the first last: a kernel cannot read a host's
  // table. All from `byte` on have one byte.
  const int at = static_cast<int>(type < dtype::byte ? type : dtype::byte);
  return 1 << (std::int64_t{0'4322'3211'3210'3210'0} >> 3 * at & 7);
}

/// The name that messages use, such as "bf16" or "int64".
constexpr std::string_view name_of(dtype type) noexcept {
  return detail::dtype_names[static_cast<int>(type)];
}

}  // namespace lockstep

#include "lockstep/core/detail/visit_dtype.hpp"
