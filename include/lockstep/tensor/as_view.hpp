// Views of memory that something else holds. The headers in interop/ add further sources.
#pragma once

#include <concepts>
#include <span>
#include <utility>

#include "lockstep/tensor/any_view.hpp"
#include "lockstep/tensor/detail/adapters.hpp"

namespace lockstep {

/// A row-major view of all of a contiguous range: `as_view<batch, seq>(rewards, 8, 512)`.
///
/// It is const if the elements are, and dangles once a vector is resized. It is a host view unless
/// the source's type says otherwise. Throws `shape_error` unless the extents multiply to the size.
template <class... Axes, detail::flat_source Range>
[[nodiscard]] auto as_view(Range&& source, integer_for<Axes>... extents,
                           call_site site = call_site::here()) {
  return detail::view_of_range<host, Axes...>(std::forward<Range>(source), {extents...}, site);
}

/// The same for device memory, such as a `std::span` over what `cudaMalloc` gave.
template <class... Axes, detail::flat_source Range>
[[nodiscard]] auto as_device_view(Range&& source, integer_for<Axes>... extents,
                                  call_site site = call_site::here()) {
  return detail::view_of_range<device, Axes...>(std::forward<Range>(source), {extents...}, site);
}

/// One axis needs no extent: `as_view<flat>(buffer)`.
// `Site` is deduced so that an extent of 0 is not taken for a null file name.
template <class Axis, detail::flat_source Range, std::same_as<call_site> Site = call_site>
[[nodiscard]] auto as_view(Range&& source, Site site = call_site::here()) {
  return lockstep::as_view<Axis>(std::forward<Range>(source), std::ranges::size(source), site);
}

template <class Axis, detail::flat_source Range, std::same_as<call_site> Site = call_site>
[[nodiscard]] auto as_device_view(Range&& source, Site site = call_site::here()) {
  return lockstep::as_device_view<Axis>(std::forward<Range>(source), std::ranges::size(source),
                                        site);
}

/// A typed view of an `any_view`, or of a DLPack or libtorch tensor, with the source's strides:
/// `as_view<const float, batch, seq>(rewards)`.
///
/// Throws `argument_error` for another dtype or memory space, or a read-only source unless `T` is
/// const; and `shape_error` for another rank or a negative stride.
template <element T, class... Axes, detail::erased_source Source>
[[nodiscard]] view<T, Axes...> as_view(Source&& source, call_site site = call_site::here()) {
  return detail::view_of_erased<view<T, Axes...>>(std::forward<Source>(source), site);
}

template <element T, class... Axes, detail::erased_source Source>
[[nodiscard]] device_view<T, Axes...> as_device_view(Source&& source,
                                                     call_site site = call_site::here()) {
  return detail::view_of_erased<device_view<T, Axes...>>(std::forward<Source>(source), site);
}

/// A DLPack or libtorch tensor with whatever dtype, rank and space it has. The call that takes the
/// result checks those. Managed memory counts as device memory.
template <detail::erased_source Source>
[[nodiscard]] any_view as_any_view(Source&& source, call_site site = call_site::here()) {
  constexpr detail::borrow_request wanted = {memory_space::device, /*may_write=*/true};
  return detail::borrow_from({"as_any_view", site}, std::forward<Source>(source), wanted);
}

}  // namespace lockstep
