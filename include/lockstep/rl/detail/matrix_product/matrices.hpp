// Parts of matrices as the views that a `product_function` takes, and its call on any executor.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/matrix_product.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// A matrix in the memory space of `like`.
inline any_view matrix_beside(const any_view& like, const void* data, dtype type, std::int64_t rows,
                              std::int64_t columns, std::int64_t row_stride,
                              std::int64_t column_stride = 1, bool writable = true) {
  const std::int64_t extents[] = {rows, columns};
  const std::int64_t strides[] = {row_stride, column_stride};
  return any_view(any_view_args{data, type, extents, strides, like.space(), writable});
}

inline any_view rows_of(const any_view& table, std::int64_t first, std::int64_t count) {
  return matrix_beside(table, bytes_of(table) + first * table.strides()[0] * size_of(table.type()),
                       table.type(), count, table.extents()[1], table.strides()[0],
                       table.strides()[1], table.is_writable());
}

inline any_view transposed(const any_view& of) {
  return matrix_beside(of, of.data(), of.type(), of.extents()[1], of.extents()[0], of.strides()[1],
                       of.strides()[0], of.is_writable());
}

template <class Engine>
void run_product(const call_info& call, Engine& engine, const product_function& product,
                 const any_view& left, const any_view& right, const any_view& out,
                 bool accumulate) {
  matrix_product work{left, right, out, accumulate, nullptr, call.site};
  if constexpr (on_cpu<Engine>) {
    product(work);
  } else {
    work.stream = engine.stream.handle();
    engine.stream.on_own_device(call, [&] { product(work); });
  }
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
