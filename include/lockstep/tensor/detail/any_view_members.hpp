// The inline members of `any_view`, and the walk over its elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "lockstep/tensor/any_view.hpp"

namespace lockstep {

template <detail::lends_view Source>
inline any_view::any_view(Source&& source) noexcept {
  detail::require_lasting<Source>();
  using typed = detail::lent_view<Source>;
  const typed lent = source.view();
  data_ = const_cast<std::remove_const_t<typename typed::element_type>*>(lent.data());
  names_ = typed::axes::names;
  type_ = dtype_of<typename typed::element_type>;
  space_ = typed::space::value;
  writable_ = !std::is_const_v<typename typed::element_type>;
  set_geometry({lent.extents().data(), lent.extents().size()}, lent.strides().data());
}

inline void any_view::set_geometry(detail::extent_span lengths,
                                   const std::int64_t* steps) noexcept {
  rank_ = static_cast<std::uint8_t>(lengths.size());
  size_ = 1;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    extents_[i] = lengths[i];
    strides_[i] = steps[i];
    size_ *= lengths[i];
  }
  contiguous_ = detail::is_row_major(lengths, steps);
}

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
