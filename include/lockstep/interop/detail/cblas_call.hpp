// A `matrix_product` as a call of `cblas_sgemm`.
#pragma once

#include <cblas.h>

#include "lockstep/rl/detail/matrix_product/blas.hpp"
#include "lockstep/rl/matrix_product.hpp"

namespace lockstep::detail {

inline void multiply_by_cblas(const matrix_product& product) {
  const call_info call{"cblas_product", product.site};
  if (product.left.space() != memory_space::host)
    call.refuse("weight", "in device memory", "use cublas_product");
  if (product.left.type() != dtype::f32) {
    call.refuse("weight", name_of(product.left.type()),
                "CBLAS multiplies only f32, so convert it or give a product of your own");
  }
  const blas_call blas = blas_call::of(call, product);
  const auto form = [](const blas_matrix& matrix) {
    return matrix.is_transposed ? CblasTrans : CblasNoTrans;
  };
  ::cblas_sgemm(CblasRowMajor, form(blas.left_form), form(blas.right_form), blas.rows, blas.columns,
                blas.depth, 1, static_cast<const float*>(blas.left->data()), blas.left_form.leading,
                static_cast<const float*>(blas.right->data()), blas.right_form.leading,
                product.accumulate ? 1 : 0, static_cast<float*>(product.out.data()),
                blas.out_leading);
}

}  // namespace lockstep::detail
