#pragma once

#include <initializer_list>
#include <iterator>
#include <span>
#include <type_traits>
#include <vector>

#include "lockstep/tensor/any_view.hpp"

namespace lockstep {

namespace detail {

using view_span = std::span<const any_view>;

}  // namespace detail

/// A list of tensors as an argument: `{a, b, c}`, or a range of `any_view`, views or tensors.
/// It borrows the list, so do not keep one.
class tensor_list : public detail::view_span {
 public:
  template <class Range>
    requires(!std::is_same_v<std::remove_cvref_t<Range>, tensor_list>) &&
            requires(Range& tensors) { any_view(*std::begin(tensors)); }
  tensor_list(Range&& tensors) {
    detail::view_span& list = *this;
    if constexpr (std::is_constructible_v<detail::view_span, Range&>) {
      list = detail::view_span(tensors);
    } else {
      for (auto&& each : tensors) erased_.emplace_back(each);
      list = erased_;
    }
  }

  /// Without it, nvcc takes a field's `= {}` for a list of one empty view.
  tensor_list() noexcept = default;
  tensor_list(std::initializer_list<any_view> tensors) noexcept
      : detail::view_span(tensors.begin(), tensors.size()) {}

  tensor_list(const tensor_list&) = delete;
  tensor_list& operator=(const tensor_list&) = delete;

 private:
  std::vector<any_view> erased_;
};

}  // namespace lockstep
