// Thrust's vectors as views.
#pragma once

#include <thrust/device_vector.h>
#include <thrust/host_vector.h>

#include <cstdint>
#include <type_traits>

#include "lockstep/tensor/view.hpp"

namespace lockstep {
namespace detail {

template <class Vector>
concept thrust_vector = requires(Vector& vector) {
  typename Vector::allocator_type;
  thrust::raw_pointer_cast(vector.data());
};

template <class Vector>
using space_of_vector =
    std::conditional_t<std::is_convertible_v<thrust::iterator_system_t<typename Vector::iterator>,
                                             thrust::device_system_tag>,
                       device, host>;

}  // namespace detail

/// A row-major view of all of a vector's elements: `as_view<batch, seq>(rewards, 8, 512)`.
///
/// It is a `device_view` of a device or universal vector, a `view` of a host vector, and const if
/// the vector is. It dangles once the vector is resized. Throws `shape_error` unless the extents
/// multiply to the vector's size.
template <class... Axes, detail::thrust_vector Vector>
[[nodiscard]] auto as_view(Vector& vector, detail::integer_for<Axes>... extents,
                           call_site site = call_site::here()) {
  auto* const data = thrust::raw_pointer_cast(vector.data());
  const basic_view<std::remove_pointer_t<decltype(data)>, detail::space_of_vector<Vector>, Axes...>
  made(data, extents..., site);
  if (made.size() != static_cast<std::int64_t>(vector.size())) {
    detail::context{"as_view", site}.refuse_shape(
        "the shape", detail::describe_shape(made.extents(), decltype(made)::axes::names),
        "the vector holds", detail::text(vector.size(), " elements"),
        "view all of it, and slice the view");
  }
  return made;
}

/// A temporary vector cannot lend a view.
template <class... Axes, detail::thrust_vector Vector, class... Rest>
void as_view(const Vector&&, Rest...) = delete;

}  // namespace lockstep
