// How a `tensor_list` borrows or copies the views of a range.
#pragma once

#include <cstddef>
#include <type_traits>

#include "lockstep/tensor/tensor_list.hpp"

namespace lockstep {

template <class Range>
inline void tensor_list::take(Range& tensors) {
  constexpr bool is_named = std::is_lvalue_reference_v<Range>;
  if constexpr (!is_named && !std::ranges::enable_view<std::remove_cvref_t<Range>>) {
    detail::require_not_temporary<std::remove_cvref_t<decltype(*std::begin(tensors))>>();
  }
  if constexpr (is_named && std::is_constructible_v<detail::view_span, Range&>) {
    all_ = detail::view_span(tensors);
  } else {
    keep(tensors);
  }
}

template <class Range>
void tensor_list::keep(Range& tensors) {
  std::size_t count = 0;
  for (auto&& each : tensors) {
    (count < std::size(few_) ? few_[count] : spill(count)) = any_view(each);
    ++count;
  }
  all_ = {many_.empty() ? few_ : many_.data(), count};
}

}  // namespace lockstep
