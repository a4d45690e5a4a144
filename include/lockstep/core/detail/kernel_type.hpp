// Maps element types, CUDA's `__half` among them, to the types that kernels are compiled for.
#pragma once

#include <string_view>
#include <type_traits>

#include "lockstep/core/half.hpp"

// CUDA's 16-bit types, which are elements without this header needing CUDA.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
struct __half;
struct __nv_bfloat16;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace lockstep::detail {

/// The type as which kernels read a `T`: not const, and lockstep's own for CUDA's 16-bit types.
template <class T>
using kernel_type = std::conditional_t<
    std::is_same_v<const T, const __half>, f16,
    std::conditional_t<std::is_same_v<const T, const __nv_bfloat16>, bf16, std::remove_const_t<T>>>;

/// In the order of `dtype`.
inline constexpr std::string_view dtype_names[] = {"bool", "uint8", "uint16", "uint32", "uint64",
                                                   "int8", "int16", "int32",  "int64",  "f16",
                                                   "bf16", "f32",   "f64"};

}  // namespace lockstep::detail
