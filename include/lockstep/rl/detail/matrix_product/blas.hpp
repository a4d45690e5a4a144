// A `matrix_product` as the arguments of a BLAS GEMM, for interop/cblas.hpp and cublas.cuh.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lockstep/core/error.hpp"
#include "lockstep/rl/matrix_product.hpp"

namespace lockstep::detail {

/// A matrix as BLAS takes it.
struct blas_matrix {
  bool is_transposed;  ///< Relative to row-major.
  int leading;

  static blas_matrix of(const call_info& call, const char* name, const any_view& matrix) {
    const extent_span extents = matrix.extents();
    const extent_span strides = matrix.strides();
    for (const std::size_t inner : {std::size_t{1}, std::size_t{0}}) {
      const std::int64_t leading = extents[1 - inner] == 1 ? extents[inner] : strides[1 - inner];
      const bool is_dense = extents[inner] == 1 || strides[inner] == 1;
      if (is_dense && leading >= extents[inner] &&
          std::max(leading, extents[1 - inner]) <= INT32_MAX) {
        return {inner == 0, static_cast<int>(leading)};
      }
    }
    call.refuse(name, text("a matrix with strides ", describe_shape(strides)),
                "BLAS needs one stride of 1, so make the weight and its gradient contiguous");
  }
};

/// A product as one row-major BLAS call, whose output is never transposed.
struct blas_call {
  const any_view* left;
  const any_view* right;
  blas_matrix left_form;
  blas_matrix right_form;
  int out_leading;
  int rows;
  int columns;
  int depth;

  static blas_call of(const call_info& call, const matrix_product& product) {
    const blas_matrix left = blas_matrix::of(call, "left", product.left);
    const blas_matrix right = blas_matrix::of(call, "right", product.right);
    const blas_matrix out = blas_matrix::of(call, "out", product.out);
    const auto rows = static_cast<int>(product.out.extents()[0]);
    const auto columns = static_cast<int>(product.out.extents()[1]);
    const auto depth = static_cast<int>(product.left.extents()[1]);
    if (!out.is_transposed)
      return {&product.left, &product.right, left, right, out.leading, rows, columns, depth};
    return {&product.right,
            &product.left,
            {!right.is_transposed, right.leading},
            {!left.is_transposed, left.leading},
            out.leading,
            columns,
            rows,
            depth};
  }
};

}  // namespace lockstep::detail
