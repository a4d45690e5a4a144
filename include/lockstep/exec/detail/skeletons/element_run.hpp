// A strided run of elements: the source or target of a copy, on any executor.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/core/dtype.hpp"

namespace lockstep::detail {

/// Elements that lie `stride` elements apart.
struct element_run {
  std::byte* data;
  dtype type;
  std::int64_t stride = 1;
  /// How many bytes ahead the CPU prefetches, when it streams or converts from this run.
  std::int64_t lookahead = 2048;

  [[nodiscard]] LOCKSTEP_FORMULA std::byte* at(std::int64_t index) const noexcept {
    return data + index * stride * size_of(type);
  }
};

enum class direction : bool { to_flat, from_flat };

}  // namespace lockstep::detail
