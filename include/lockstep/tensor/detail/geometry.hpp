// Checks and descriptions of extents and strides, shared by typed and type-erased views.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/core/dtype.hpp"
#include "lockstep/tensor/axis.hpp"

namespace lockstep::detail {

using extent_span = std::span<const std::int64_t>;

/// "(batch=8, seq=512)", or "(8, 512)" without names.
LOCKSTEP_LAZY_COLD std::string describe_shape(extent_span extents,
                                              const char* const* names = nullptr);

/// Writes row-major strides and returns the number of elements.
LOCKSTEP_LAZY
std::int64_t row_major_strides(const call_info& call, extent_span extents, std::int64_t* strides);

/// After this, every count, offset and byte size of the view fits 64 bits.
LOCKSTEP_LAZY
void require_addressable(const call_info& call, const void* data, dtype type, extent_span extents,
                         const std::int64_t* strides);

constexpr bool is_row_major(extent_span extents, const std::int64_t* strides) noexcept {
  std::int64_t step = 1;
  bool matches = true;
  for (std::size_t i = extents.size(); i-- > 0;) {
    if (extents[i] == 0) return true;
    matches = matches && (extents[i] == 1 || strides[i] == step);
    step *= extents[i];
  }
  return matches;
}

// The errors of a typed view. They take plain values, so that a loop that may throw one keeps its
// view in registers.
LOCKSTEP_LAZY_COLD [[noreturn]] void refuse_coordinate(call_site site, const char* axis_name,
                                                       std::int64_t value, std::int64_t bound);
LOCKSTEP_LAZY_COLD [[noreturn]] void refuse_slice(call_site site, const char* axis_name,
                                                  std::int64_t begin, std::int64_t end,
                                                  std::int64_t extent);
LOCKSTEP_LAZY_COLD [[noreturn]] void refuse_fixed_extent(const call_info& call,
                                                         const char* axis_name, std::int64_t given,
                                                         std::int64_t fixed);

}  // namespace lockstep::detail

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/tensor/detail/geometry_impl.hpp"
#endif
