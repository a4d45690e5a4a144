// A matrix product by its definition: a loop on the CPU, and a kernel on a device.
#pragma once

#include <lockstep/rl/matrix_product.hpp>
#include <lockstep/tensor/detail/rows.hpp>

#include "support/check.hpp"

struct plain_matrix {
  explicit plain_matrix(const ls::any_view& view)
      : data(ls::detail::bytes_of(view)),
        type(view.type()),
        down(view.strides()[0]),
        across(view.strides()[1]) {}

  [[nodiscard]] LOCKSTEP_PORTABLE std::byte* at(int64_t row, int64_t column) const {
    return data + (row * down + column * across) * ls::size_of(type);
  }
  [[nodiscard]] LOCKSTEP_PORTABLE double get(int64_t row, int64_t column) const {
    return ls::detail::read_real(at(row, column), type);
  }

  std::byte* data;
  ls::dtype type;
  int64_t down;
  int64_t across;
};

struct plain_element {
  plain_matrix left, right, out;
  int64_t depth;
  int64_t columns;
  bool accumulates;

  LOCKSTEP_PORTABLE void operator()(int64_t index) const {
    const int64_t row = index / columns;
    const int64_t column = index % columns;
    double sum = accumulates ? out.get(row, column) : 0;
    for (int64_t k = 0; k < depth; ++k) sum += left.get(row, k) * right.get(k, column);
    const auto value = static_cast<float>(sum);
    if (out.type == ls::dtype::f32) *reinterpret_cast<float*>(out.at(row, column)) = value;
    if (out.type == ls::dtype::bf16) *reinterpret_cast<ls::bf16*>(out.at(row, column)) = value;
    if (out.type == ls::dtype::f16) *reinterpret_cast<ls::f16*>(out.at(row, column)) = value;
  }
};

#if defined(__CUDACC__)
template <class Element>
__global__ void plain_product_kernel(Element element, int64_t count) {
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < count) element(index);
}
#endif

inline void plain_product(const ls::matrix_product& product) {
  const plain_element element{plain_matrix(product.left), plain_matrix(product.right),
                              plain_matrix(product.out),  product.left.extents()[1],
                              product.out.extents()[1],   product.accumulate};
  EXPECT(product.left.size() > 0 && product.right.size() > 0 &&
         product.left.type() == product.right.type());
  EXPECT(product.left.extents()[0] == product.out.extents()[0] &&
         product.right.extents()[0] == element.depth &&
         product.right.extents()[1] == element.columns);
  const int64_t count = product.out.size();
#if defined(__CUDACC__)
  plain_product_kernel<<<static_cast<unsigned>(count / 64 + 1), 64, 0,
                         static_cast<cudaStream_t>(product.stream)>>>(element, count);
#else
  for (int64_t index = 0; index < count; ++index) element(index);
#endif
}
