// `std::mdspan` and `cuda::std::mdspan` as views. The program includes the one that it uses.
#pragma once

#include "lockstep/interop/detail/mdspan_adapter.hpp"
#include "lockstep/tensor/as_view.hpp"

namespace lockstep {

/// A view with an mdspan's element type, extents and strides: `as_view<batch, seq>(rewards)`.
///
/// It is a host view, unless the source is a `cuda::device_mdspan` or `cuda::managed_mdspan`.
/// Throws `shape_error` if an extent differs from that of a `fixed` axis.
template <class... Axes, detail::mdspan_source Mdspan>
[[nodiscard]] auto as_view(const Mdspan& source, call_site site = call_site::here()) {
  return detail::view_of_mdspan<host, Axes...>(source, site);
}

/// The same for a plain mdspan over device memory.
template <class... Axes, detail::mdspan_source Mdspan>
[[nodiscard]] auto as_device_view(const Mdspan& source, call_site site = call_site::here()) {
  return detail::view_of_mdspan<device, Axes...>(source, site);
}

}  // namespace lockstep
