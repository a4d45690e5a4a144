// The `range_traits` of Thrust's vectors: their memory space and their raw pointer.
#pragma once

#include <thrust/device_vector.h>
#include <thrust/host_vector.h>

#include <type_traits>

#include "lockstep/tensor/as_view.hpp"

namespace lockstep::detail {

/// A universal vector has no class of its own: it is an alias of the others' base.
template <class T, class Allocator>
void takes_thrust_vector(const thrust::detail::vector_base<T, Allocator>& vector);

template <class Vector>
concept thrust_vector = requires(Vector& vector) { detail::takes_thrust_vector(vector); };

template <thrust_vector Vector>
struct range_traits<Vector> {
  using space =
      std::conditional_t<std::is_convertible_v<thrust::iterator_system_t<typename Vector::iterator>,
                                               thrust::device_system_tag>,
                         device, host>;

  static auto* data(auto& vector) { return thrust::raw_pointer_cast(vector.data()); }
};

}  // namespace lockstep::detail
