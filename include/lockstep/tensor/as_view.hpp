// Views of memory that something else holds. The headers in interop/ add further sources.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lockstep/tensor/any_view.hpp"

namespace lockstep {
namespace detail {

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
constexpr void require_lasting_source() noexcept {
  static_assert(std::is_lvalue_reference_v<Source> || !Owns,
                "lockstep: a temporary owner cannot lend a view; store it in a variable first");
}

template <class Space>
inline constexpr const char* adapter_name =
    std::is_same_v<Space, host> ? "as_view" : "as_device_view";

template <class Asked, class... Axes, class Range>
auto view_of_range(Range&& source, const std::array<std::int64_t, sizeof...(Axes)>& extents,
                   call_site site) {
  using traits = traits_of_range<Range>;
  require_lasting_source<Range, !std::ranges::enable_borrowed_range<std::remove_cvref_t<Range>>>();
  auto* const data = traits::data(source);
  using result = basic_view<std::remove_pointer_t<decltype(data)>,
                            decltype(space_for<Asked, typename traits::space>()), Axes...>;
  const call_info call{adapter_name<Asked>, site};
  std::array<std::int64_t, sizeof...(Axes)> strides = {};
  const std::int64_t held = integer(std::ranges::size(source));
  if (row_major_strides(call, extents, strides.data()) != held) {
    call.refuse_shape("the shape", describe_shape(extents, result::axes::names), "source holds",
                      text(held, " elements"), "view all of it, and slice the view");
  }
  return std::apply([&](auto... each) { return result(data, each..., site); }, extents);
}

/// What the caller of an `adapter` is after.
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
  require_lasting_source<Source, adapter_of<Source>::owns>();
  return adapter_of<Source>::borrow(call, source, wanted);
}

inline constexpr const char* convert_to_an_element =
    "convert it to bool, an integer of 8 to 64 bits, f16, bf16, f32 or f64";
inline constexpr const char* copy_to_a_known_device = "copy it to the CPU or to a CUDA device";

LOCKSTEP_LAZY
void require_viewable_rank(const call_info& call, std::int64_t rank) {
  if (rank >= 0 && rank <= max_rank) return;
  call.refuse_shape("the rank of source", text(rank), "a view has",
                    text("0 to ", max_rank, " axes"), "merge some axes");
}

/// Frameworks leave any value in a stride that no index multiplies. Those become row-major here.
LOCKSTEP_LAZY
any_view foreign_view(const call_info& call, any_view_args args) {
  std::int64_t strides[max_rank] = {};
  const bool has_elements = row_major_strides(call, args.extents, strides) > 0;
  for (std::size_t i = 0; has_elements && i < args.strides.size(); ++i) {
    if (args.extents[i] > 1) strides[i] = args.strides[i];
  }
  require_addressable(call, args.data, *args.type, args.extents, strides);
  args.strides = {strides, args.extents.size()};
  return any_view(args, call.site);
}

[[noreturn]] LOCKSTEP_COLD void refuse_rank(const call_info& call, const any_view& source,
                                            std::span<const char* const> names) {
  std::string axes;
  for (const char* const name : names) axes += text(axes.empty() ? "" : ", ", *name ? name : "?");
  call.refuse_shape("source", source.shape_text(), "the view has axes", text("(", axes, ")"),
                    "name one axis for each extent");
}

/// Checks at run time all that the type `View` promises.
template <class View>
View typed_view(const call_info& call, const any_view& source, const char* read_only_remedy = "") {
  using element_type = typename View::element_type;
  if (source.space() != View::space::value) {
    const bool on_host = source.space() == memory_space::host;
    call.refuse("source", on_host ? "in host memory" : "in device memory",
                on_host ? "the view needs device memory, so copy it there or use as_view"
                        : "the view needs host memory, so copy it there or use as_device_view");
  }
  if (source.type() != dtype_of<element_type>) {
    call.refuse("source", name_of(source.type()),
                text("the view needs ", name_of(dtype_of<element_type>),
                     ", so convert it or ask for its own element type"));
  }
  if (source.rank() != View::rank) refuse_rank(call, source, {View::axes::names, View::rank});
  if (!std::is_const_v<element_type> && !source.is_writable() && source.size() > 0) {
    call.refuse("source", "read-only", text("the view could write to it, so ", read_only_remedy));
  }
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

}  // namespace detail

/// A row-major view of all of a contiguous range: `as_view<batch, seq>(rewards, 8, 512)`.
///
/// It is const if the elements are, and dangles once a vector is resized. It is a host view unless
/// the source's type says otherwise. Throws `shape_error` unless the extents multiply to the size.
template <class... Axes, detail::flat_source Range>
[[nodiscard]] auto as_view(Range&& source, detail::integer_for<Axes>... extents,
                           call_site site = call_site::here()) {
  return detail::view_of_range<host, Axes...>(std::forward<Range>(source), {extents...}, site);
}

/// The same for device memory, such as a `std::span` over what `cudaMalloc` gave.
template <class... Axes, detail::flat_source Range>
[[nodiscard]] auto as_device_view(Range&& source, detail::integer_for<Axes>... extents,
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
  return detail::borrow_from({"as_any_view", site}, std::forward<Source>(source),
                             {.space = memory_space::device, .may_write = true});
}

}  // namespace lockstep
