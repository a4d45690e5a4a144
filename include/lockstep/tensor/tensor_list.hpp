#pragma once

#include <initializer_list>
#include <span>
#include <type_traits>

#include "lockstep/tensor/any_view.hpp"

namespace lockstep {

/// A list of tensors as an argument: a vector, array or span of `any_view`, or `{a, b, c}`.
/// It borrows the list, so do not keep one.
class tensor_list : public std::span<const any_view> {
 public:
  template <class Range>
    requires std::is_constructible_v<std::span<const any_view>, const Range&>
  tensor_list(const Range& tensors) noexcept : std::span<const any_view>(tensors) {}

  tensor_list(std::initializer_list<any_view> tensors) noexcept
      : std::span<const any_view>(tensors.begin(), tensors.size()) {}
};

}  // namespace lockstep
