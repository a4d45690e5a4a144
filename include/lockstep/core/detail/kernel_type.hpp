// Maps element types, CUDA's among them, to the types that kernels are compiled for.
#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "lockstep/core/float8.hpp"
#include "lockstep/core/half.hpp"

// CUDA's narrow types, which are elements without this header needing CUDA.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
struct __nv_fp8_e8m0;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace lockstep::detail {

template <class T>
struct own_type : std::type_identity<T> {};
template <>
struct own_type<__half> : std::type_identity<f16> {};
template <>
struct own_type<__nv_bfloat16> : std::type_identity<bf16> {};
template <>
struct own_type<__nv_fp8_e4m3> : std::type_identity<f8_e4m3fn> {};
template <>
struct own_type<__nv_fp8_e5m2> : std::type_identity<f8_e5m2> {};
template <>
struct own_type<__nv_fp8_e8m0> : std::type_identity<f8_e8m0fnu> {};

/// The type as which kernels read a `T`: not const, and lockstep's own for CUDA's narrow types.
template <class T>
using kernel_type = typename own_type<std::remove_const_t<T>>::type;

/// An element that converts to double: what a scalar argument can be given as.
template <class T>
concept scalar_number = (std::is_arithmetic_v<T> && sizeof(T) <= 8) ||
                        std::is_same_v<kernel_type<T>, bf16> || std::is_same_v<kernel_type<T>, f16>;

/// `std::complex` and its likes, known by their members so that no header is needed.
template <class T>
concept complex_number = requires(const T& value) {
  requires scalar_number<typename T::value_type> && !std::is_integral_v<typename T::value_type>;
  requires sizeof(T) == 2 * sizeof(typename T::value_type);
  value.real();
  value.imag();
};

template <class... Types>
struct type_list {
  /// The place of `T`, or -1.
  template <class T>
  static constexpr int index_of = [] {
    int index = 0;
    return ((std::is_same_v<T, Types> || (++index, false)) || ...) ? index : -1;
  }();
};

/// In the order of `dtype`, from `dtype::byte` on.
using moved_types = type_list<std::byte, f8_e4m3fn, f8_e4m3fnuz, f8_e5m2, f8_e5m2fnuz, f8_e8m0fnu,
                              f8_e5m3fnu, f8_e3m4, f8_e4m3, f8_e4m3b11fnuz>;

/// In the order of `dtype`.
inline constexpr std::string_view dtype_names[] = {
    "bool",        "uint8",      "uint16",     "uint32",  "uint64",    "int8",          "int16",
    "int32",       "int64",      "f16",        "bf16",    "f32",       "f64",           "complex32",
    "bcomplex32",  "complex64",  "complex128", "byte",    "f8_e4m3fn", "f8_e4m3fnuz",   "f8_e5m2",
    "f8_e5m2fnuz", "f8_e8m0fnu", "f8_e5m3fnu", "f8_e3m4", "f8_e4m3",   "f8_e4m3b11fnuz"};

}  // namespace lockstep::detail
