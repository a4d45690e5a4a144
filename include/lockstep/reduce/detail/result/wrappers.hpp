// Type-erased output tensors, for collectives such as `gather_rows` that allocate their result. The
// caller's file makes an empty tensor, and passes the compiled-once code a `result_ref` to it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lockstep/reduce/result.hpp"

namespace lockstep::detail {

template <class View>
struct owner_of {
  using type = any_tensor;
};

template <class T, class... Axes>
struct owner_of<basic_view<T, host, Axes...>> {
  using type = tensor<std::remove_const_t<T>, tag_of<Axes>...>;
};

template <class Source>
struct result_for : owner_of<void> {};

template <lends_view Source>
struct result_for<Source> : owner_of<lent_view<const Source>> {};

/// What holds a copy of `Source`: a `tensor` with no static extents, or else an `any_tensor`.
template <class Source>
using tensor_like = typename result_for<Source>::type;

/// A type-erased reference to the `tensor` or `any_tensor` that a call will return.
struct result_ref {
  explicit result_ref(any_tensor& result) noexcept : target(&result) {}

  template <class T, class... Axes>
  explicit result_ref(tensor<T, Axes...>& result) noexcept
      : target(&result), resize([](void* erased, extent_span extents, call_site site) -> any_view {
          std::array<std::int64_t, sizeof...(Axes)> lengths = {};
          for (std::size_t i = 0; i != lengths.size(); ++i) lengths[i] = extents[i];
          return *static_cast<tensor<T, Axes...>*>(erased) = tensor<T, Axes...>(lengths, site);
        }) {}

  void* target;
  /// Allocates a typed `target`, and returns a view of it. Null for an `any_tensor`.
  any_view (*resize)(void* target, extent_span extents, call_site site) = nullptr;
};

}  // namespace lockstep::detail
