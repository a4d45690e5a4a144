// Reads an mdspan's pointer, extents, strides and memory space into a view.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "lockstep/tensor/as_view.hpp"

#if __has_include(<cuda/version>)
#include <cuda/version>
#endif
#if defined(CCCL_VERSION) && CCCL_VERSION >= 3001000
#include <cuda/mdspan>
#endif

namespace lockstep::detail {

template <class Source>
concept mdspan_source = requires(const Source& source) {
  typename Source::accessor_type;
  source.data_handle();
  source.mapping();
};

/// The memory space that an accessor's type states, or void.
template <class Accessor>
struct accessor_space {
  using type = void;
};

#if defined(CCCL_VERSION) && CCCL_VERSION >= 3001000
template <class Accessor>
  requires(::cuda::is_host_accessible_v<Accessor> || ::cuda::is_device_accessible_v<Accessor>)
struct accessor_space<Accessor> {
  using type = std::conditional_t<::cuda::is_device_accessible_v<Accessor>, device, host>;
};
#endif

template <class View, class Mdspan, std::size_t... At>
View view_of_strided(const call_info& call, const Mdspan& source,
                     std::index_sequence<At...> /*at*/) {
  using numbers = std::array<std::int64_t, sizeof...(At)>;
  const numbers extents = {integer(source.extent(At))...};
  const numbers strides = {integer(source.stride(At))...};
  typename View::element_type* first = source.data_handle();
  // A strided layout need not put its first element at offset 0.
  if (((extents[At] > 0) && ...) && first != nullptr)
    first += source.mapping()(static_cast<typename Mdspan::index_type>(At * 0)...);
  return typed_view<View>(
      call, foreign_view(call, any_view_args{.data = first,
                                             .type = dtype_of<typename View::element_type>,
                                             .extents = extents,
                                             .strides = strides,
                                             .space = View::space::value,
                                             .writable = true}));
}

template <class Asked, class... Axes, class Mdspan>
auto view_of_mdspan(const Mdspan& source, call_site site) {
  using element_type = typename Mdspan::element_type;
  using known = typename accessor_space<typename Mdspan::accessor_type>::type;
  using result = basic_view<element_type, decltype(space_for<Asked, known>()), Axes...>;
  constexpr bool ranks_agree = Mdspan::rank() == sizeof...(Axes);
  constexpr bool is_plain =
      std::is_convertible_v<typename Mdspan::data_handle_type, element_type*> &&
      std::is_same_v<typename Mdspan::reference, element_type&>;
  static_assert(ranks_agree, "lockstep: name one axis for each extent of the mdspan");
  static_assert(Mdspan::is_always_strided(), "lockstep: the mdspan's layout must be strided");
  static_assert(is_plain, "lockstep: the mdspan's accessor must give plain references to memory");
  if constexpr (ranks_agree && is_plain && Mdspan::is_always_strided()) {
    return view_of_strided<result>({adapter_name<Asked>, site}, source,
                                   std::index_sequence_for<Axes...>{});
  } else {
    return result();
  }
}

}  // namespace lockstep::detail
