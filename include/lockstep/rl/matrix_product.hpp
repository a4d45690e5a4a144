// The matrix product, which lockstep leaves to its caller.
#pragma once

#include <functional>

#include "lockstep/core/call_site.hpp"
#include "lockstep/tensor/any_view.hpp"

namespace lockstep {

/// out = left * right, or with `accumulate` out += left * right. None of the three is empty.
///
/// `left` and `right` have one dtype, and may be transposed: look at their strides. `out` has that
/// dtype or f32. Without `accumulate` it may hold anything, NaN too.
struct matrix_product {
  any_view left;   ///< (m, k)
  any_view right;  ///< (k, n)
  any_view out;    ///< (m, n)
  bool accumulate;
  void* stream;    ///< On a device, the executor's `cudaStream_t`, on which to queue the work.
  call_site site;  ///< Of the call that needs it, for errors.
};

/// Such as `cblas_product` or `cublas_product`. It must not call the executor. What it throws, the
/// call throws.
using product_function = std::function<void(const matrix_product&)>;

}  // namespace lockstep
