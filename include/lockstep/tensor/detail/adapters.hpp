// How `as_view` reads its sources: contiguous ranges, and other frameworks' tensors.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

#include "lockstep/tensor/any_view.hpp"

namespace lockstep::detail {

/// Where a range's elements are. `space` is void if the range's type does not say.
template <class Range>
struct range_traits {
  using space = void;

  template <class Same>
  static auto data(Same& range) -> decltype(std::span(range).data()) {
    return std::span(range).data();
  }
};

template <class Range>
using traits_of_range = range_traits<std::remove_cvref_t<Range>>;

template <class Range>
concept flat_source = requires(Range& range) { traits_of_range<Range>::data(range); };

/// The space of the view that `as_view` (`host`) or `as_device_view` makes of a source in `Known`.
template <class Asked, class Known>
constexpr auto space_for() noexcept {
  static_assert(!std::is_same_v<Asked, device> || !std::is_same_v<Known, host>,
                "lockstep::as_device_view: the source is in host memory; use as_view");
  return std::conditional_t<std::is_void_v<Known>, Asked, Known>{};
}

template <class Source, bool Owns>
constexpr void require_not_temporary_source() noexcept {
  static_assert(std::is_lvalue_reference_v<Source> || !Owns,
                "lockstep: a temporary owner cannot lend a view; store it in a variable first");
}

template <class Space>
inline constexpr const char* adapter_name =
    std::is_same_v<Space, host> ? "as_view" : "as_device_view";

/// Throws `shape_error` unless the extents multiply to the `held` elements of a range.
LOCKSTEP_LAZY
void require_whole_range(const call_info& call, extent_span extents, const char* const* axis_names,
                         std::int64_t held);

template <class Asked, class... Axes, class Range>
auto view_of_range(Range&& source, const std::array<std::int64_t, sizeof...(Axes)>& extents,
                   call_site site) {
  using traits = traits_of_range<Range>;
  require_not_temporary_source<Range,
                               !std::ranges::enable_borrowed_range<std::remove_cvref_t<Range>>>();
  auto* const data = traits::data(source);
  using result = basic_view<std::remove_pointer_t<decltype(data)>,
                            decltype(space_for<Asked, typename traits::space>()), Axes...>;
  require_whole_range({adapter_name<Asked>, site}, {extents.data(), extents.size()},
                      result::axes::names, integer(std::ranges::size(source)));
  return [&]<std::size_t... At>(std::index_sequence<At...>) {
    return result(data, extents[At]..., site);
  }(std::index_sequence_for<Axes...>{});
}

/// What the caller of an `adapter` wants to do with the memory.
struct borrow_request {
  memory_space space;  ///< For memory that both the host and a device can reach.
  bool may_write;
};

/// How to read a tensor whose dtype, rank and space are run-time values. A specialisation has
/// `owns`, `read_only_remedy`, and `any_view borrow(call, source, wanted)`.
template <class Source>
struct adapter {};

template <>
struct adapter<any_view> {
  static constexpr bool owns = false;
  static constexpr const char* read_only_remedy = "ask for const elements";

  static any_view borrow(const call_info& /*call*/, const any_view& source,
                         borrow_request /*wanted*/) {
    return source;
  }
};

template <class Source>
using adapter_of = adapter<std::remove_cvref_t<Source>>;

template <class Source>
concept erased_source = requires { adapter_of<Source>::owns; };

template <class Source>
any_view borrow_from(const call_info& call, Source&& source, borrow_request wanted) {
  require_not_temporary_source<Source, adapter_of<Source>::owns>();
  return adapter_of<Source>::borrow(call, source, wanted);
}

inline constexpr const char* convert_to_an_element =
    "convert it to bool, an integer of 8 to 64 bits, or a real or complex float";
inline constexpr const char* copy_to_a_known_device = "copy it to the CPU or to a CUDA device";

LOCKSTEP_LAZY
void require_viewable_rank(const call_info& call, std::int64_t rank);

/// Frameworks leave any value in a stride that no index multiplies. Those become row-major here.
LOCKSTEP_LAZY
any_view foreign_view(const call_info& call, any_view_args args);

/// What the type of a view promises.
struct view_promise {
  memory_space space;
  dtype type;
  std::span<const char* const> axis_names;
  bool writes;
};

LOCKSTEP_LAZY
void require_view_of(const call_info& call, const any_view& source, const view_promise& view,
                     const char* read_only_remedy);

/// Checks at run time all that the type `View` promises.
template <class View>
View typed_view(const call_info& call, const any_view& source, const char* read_only_remedy = "") {
  using element_type = typename View::element_type;
  require_view_of(call, source,
                  {View::space::value,
                   dtype_of<element_type>,
                   {View::axes::names, View::rank},
                   !std::is_const_v<element_type>},
                  read_only_remedy);
  return [&]<std::size_t... At>(std::index_sequence<At...>) {
    return View::strided(static_cast<element_type*>(source.data()), {source.extents()[At]...},
                         {source.strides()[At]...}, call.site);
  }(std::make_index_sequence<View::rank>{});
}

template <class View, class Source>
View view_of_erased(Source&& source, call_site site) {
  const call_info call{adapter_name<typename View::space>, site};
  const borrow_request wanted = {View::space::value, !std::is_const_v<typename View::element_type>};
  return typed_view<View>(call, borrow_from(call, std::forward<Source>(source), wanted),
                          adapter_of<Source>::read_only_remedy);
}

}  // namespace lockstep::detail

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/tensor/detail/adapters_impl.hpp"
#endif
