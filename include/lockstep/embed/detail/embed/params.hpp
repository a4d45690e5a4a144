// The parameters of the embedding's kernels, on the CPU and the GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/embed/detail/indices/check.hpp"
#include "lockstep/exec/detail/skeletons/element_run.hpp"

namespace lockstep::detail {

/// The operands of a lookup, or of its gradient.
struct embed_params {
  live_indices indices;
  index_limit limit;
  element_run first_row;  ///< Of the table, or of its gradient.
  std::int64_t row_step;  ///< In bytes.
  token_array vectors;    ///< The output, or its gradient.

  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t table_rows() const noexcept { return limit.bound; }
  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t width() const noexcept { return vectors.inner; }

  [[nodiscard]] LOCKSTEP_FORMULA element_run table_row(std::int64_t index) const noexcept {
    return {first_row.data + index * row_step, first_row.type, first_row.stride};
  }
  [[nodiscard]] LOCKSTEP_FORMULA element_run vector_at(std::byte* data) const noexcept {
    return {data, vectors.type, vectors.inner_stride};
  }
};

}  // namespace lockstep::detail
