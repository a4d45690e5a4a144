// Erasing the type of a view, and walking over the elements of an `any_view`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include "lockstep/tensor/any_view.hpp"

namespace lockstep {

template <class View, std::size_t... Axis>
any_view::any_view(const View& typed, std::index_sequence<Axis...> /*axes*/) noexcept
    : data_(const_cast<void*>(static_cast<const void*>(typed.data()))),
      size_((std::int64_t{1} * ... * typed.extents()[Axis])),
      type_(dtype_of<typename View::element_type>),
      space_(View::space::value),
      writable_(!std::is_const_v<typename View::element_type>),
      contiguous_(typed.is_contiguous()),
      rank_(sizeof...(Axis)),
      names_(View::axes::names),
      extents_{typed.extents()[Axis]...},
      strides_{typed.strides()[Axis]...} {}

namespace detail {

using view_span = std::span<const any_view>;

inline std::byte* bytes_of(const any_view& values) noexcept {
  return static_cast<std::byte*>(values.data());
}

/// Calls `visit(offset, count, stride)` for each run along the last axis, in row-major order.
/// A contiguous view is one run. All three count elements.
template <class Visitor>
void for_each_run(const any_view& values, Visitor&& visit) {
  if (values.size() == 0) return;
  if (values.is_contiguous()) return visit(std::int64_t{0}, values.size(), std::int64_t{1});
  const extent_span extents = values.extents();
  const extent_span strides = values.strides();
  std::int64_t index[max_rank] = {};
  std::int64_t offset = 0;
  for (std::int64_t runs = values.size() / extents.back(); runs > 0; --runs) {
    visit(offset, extents.back(), strides.back());
    for (std::size_t at = extents.size() - 1; at-- > 0;) {
      if (++index[at] < extents[at]) {
        offset += strides[at];
        break;
      }
      offset -= (extents[at] - 1) * strides[at];
      index[at] = 0;
    }
  }
}

}  // namespace detail

}  // namespace lockstep
