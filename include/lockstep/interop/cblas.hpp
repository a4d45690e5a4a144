// The matrix product by any CBLAS, such as OpenBLAS, which the program links itself.
#pragma once

#include "lockstep/interop/detail/cblas_call.hpp"
#include "lockstep/rl/matrix_product.hpp"

namespace lockstep {

/// A `product_function` for f32 in host memory, on the BLAS's own threads. Throws `argument_error`
/// for other dtypes, which standard CBLAS lacks.
struct cblas_product {
  void operator()(const matrix_product& product) const { detail::multiply_by_cblas(product); }
};

}  // namespace lockstep
