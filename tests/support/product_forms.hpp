// What a matrix product must take.
#pragma once

#include <lockstep/rl/matrix_product.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"

/// Each of the three matrices row-major or transposed, with sides of 1 too.
inline void check_product_forms(const ls::product_function& product, ls::dtype type) {
  for (int form = 0; form < 64; ++form) {
    CAPTURE(form);
    dice random(form);
    const auto rows = ls::detail::to_size(random.between(1, 3));
    const auto depth = ls::detail::to_size(random.between(1, 3));
    const auto columns = ls::detail::to_size(random.between(1, 3));
    struct matrix {
      stored memory;
      bool is_transposed;

      [[nodiscard]] ls::any_view any(std::size_t down, std::size_t across) const {
        const shape extents = {static_cast<int64_t>(down), static_cast<int64_t>(across)};
        const shape strides = is_transposed ? shape{1, 4} : shape{4, 1};
        return ls::any_view(
            {memory.any().data(), memory.any().type(), extents, strides, test_space::value, true});
      }
      [[nodiscard]] double at(std::size_t row, std::size_t column) const {
        return memory.read()[is_transposed ? column * 4 + row : row * 4 + column];
      }
    };
    const auto make = [&](int bit, ls::dtype of) {
      return matrix{stored(of, {16}, random.values(16, -4, 4, ls::dtype::i32)), (form & bit) != 0};
    };
    const matrix left = make(1, type);
    const matrix right = make(2, type);
    const matrix out = make(4, (form & 16) != 0 ? type : ls::dtype::f32);
    const bool accumulates = (form & 8) != 0;
    const numbers expected = reference::each(rows * columns, [&](std::size_t i) {
      return (accumulates ? out.at(i / columns, i % columns) : 0) +
             reference::sum(reference::each(depth, [&](std::size_t k) {
               return left.at(i / columns, k) * right.at(k, i % columns);
             }));
    });
    product({left.any(rows, depth),
             right.any(depth, columns),
             out.any(rows, columns),
             accumulates,
             nullptr,
             {}});
    CHECK(reference::each(rows * columns, [&](std::size_t i) {
            return out.at(i / columns, i % columns);
          }) == expected);
  }
}
