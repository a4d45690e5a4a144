#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "lockstep/core/scalar.hpp"
#include "lockstep/tensor/axis.hpp"
#include "lockstep/tensor/geometry.hpp"

namespace lockstep {

template <element T, class Space, class... Axes>
class basic_view;
template <element T, class... Axes>
class tensor;

/// A view of host memory.
template <class T, class... Axes>
using view = basic_view<T, host, Axes...>;

/// A view of GPU memory.
template <class T, class... Axes>
using device_view = basic_view<T, device, Axes...>;

namespace detail {

template <class Axis>
using integer_for = integer;

/// A typed view, or an owner that lends one.
template <class Source>
concept lends_view = requires(Source& source) { typename decltype(source.view())::axes; };

template <class Source>
using lent_view = decltype(std::declval<Source&>().view());

/// `Source` is deduced from a forwarding reference. An owner says so by a member `view_type`.
template <class Source>
constexpr void require_lasting() noexcept {
  static_assert(
      std::is_lvalue_reference_v<Source> || !requires { typename Source::view_type; },
      "lockstep: a temporary tensor cannot lend a view; store it in a variable first");
}

template <class From, class To>
constexpr bool view_converts() noexcept {
  if constexpr (std::is_same_v<typename From::axes, typename To::axes>) {
    for (std::size_t i = 0; i < To::static_extents.size(); ++i) {
      const std::int64_t wanted = To::static_extents[i];
      if (wanted != dynamic_extent && wanted != From::static_extents[i]) return false;
    }
    return std::is_same_v<typename From::space, typename To::space> &&
           std::is_convertible_v<typename From::element_type*, typename To::element_type*>;
  }
  return false;
}

template <class Source, class View>
concept converts_to_view = !std::is_same_v<std::remove_cvref_t<Source>, View> &&
                           lends_view<Source> && view_converts<lent_view<Source>, View>();

template <class View, class Dropped, class... Rest>
struct without_axis {
  using type = View;
};
template <class T, class Space, class... Kept, class Dropped, class Next, class... Rest>
struct without_axis<basic_view<T, Space, Kept...>, Dropped, Next, Rest...>
    : without_axis<
          std::conditional_t<std::is_same_v<tag_of<Next>, Dropped>, basic_view<T, Space, Kept...>,
                             basic_view<T, Space, Kept..., Next>>,
          Dropped, Rest...> {};

}  // namespace detail

/// Borrowed memory with an element type, a memory space and named axes. Copy it freely; the memory
/// must outlive it. Strides count elements. Constructors throw `shape_error` for a negative extent
/// or stride or a size past 2^63, and `argument_error` for a null or misaligned pointer.
template <element T, class Space, class... Axes>
class basic_view {
  static_assert(sizeof...(Axes) <= max_rank, "lockstep: a view has at most 8 axes");
  using numbers = std::array<std::int64_t, sizeof...(Axes)>;
  static constexpr std::size_t dynamic_count =
      (0U + ... + unsigned{detail::axis_traits<Axes>::extent == dynamic_extent});

 public:
  using element_type = T;
  using space = Space;
  using axes = detail::axis_list<detail::tag_of<Axes>...>;
  static constexpr int rank = sizeof...(Axes);
  /// For each axis, its compile-time extent or `dynamic_extent`.
  static constexpr numbers static_extents = {detail::axis_traits<Axes>::extent...};

  /// An empty view.
  constexpr basic_view() noexcept
    requires(dynamic_count > 0)
      : extents_{
            (detail::axis_traits<Axes>::extent < 0 ? 0 : detail::axis_traits<Axes>::extent)...} {}

  /// Row-major, from one extent for each axis.
  explicit(rank == 0)
      basic_view(T* data, detail::integer_for<Axes>... extents, call_site site = call_site::here())
      : data_(data), extents_{extents...} {
    detail::row_major_strides({"view", site}, extents_, strides_.data());
    validate({"view", site});
  }

  /// Row-major, from the extents of the axes that are not `fixed`.
  template <std::convertible_to<integer>... Extents>
    requires(sizeof...(Extents) == dynamic_count && dynamic_count < sizeof...(Axes))
  explicit basic_view(T* data, Extents... dynamic_extents)
      : data_(data), extents_(complete_extents({integer(dynamic_extents)...})) {
    detail::row_major_strides({"view", detail::nowhere}, extents_, strides_.data());
    validate({"view", detail::nowhere});
  }

  /// From a tensor, or from a view with the same axes. It may add const and forget static extents.
  template <detail::converts_to_view<basic_view> Source>
  basic_view(Source&& source) noexcept {
    detail::require_lasting<Source>();
    const auto lent = source.view();
    data_ = lent.data();
    extents_ = lent.extents();
    strides_ = lent.strides();
  }

  /// With any strides that are not negative: `view<float, batch, seq>::strided(p, {2, 3}, {8, 1})`.
  static basic_view strided(T* data, const std::array<integer, sizeof...(Axes)>& extents,
                            const std::array<integer, sizeof...(Axes)>& strides,
                            call_site site = call_site::here()) {
    basic_view made(trusted{}, data, {}, {});
    std::copy(extents.begin(), extents.end(), made.extents_.begin());
    std::copy(strides.begin(), strides.end(), made.strides_.begin());
    made.validate({"view", site});
    return made;
  }

  [[nodiscard]] constexpr T* data() const noexcept { return data_; }
  [[nodiscard]] constexpr const numbers& extents() const noexcept { return extents_; }
  [[nodiscard]] constexpr const numbers& strides() const noexcept { return strides_; }
  [[nodiscard]] constexpr basic_view view() const noexcept { return *this; }

  template <class Axis>
  [[nodiscard]] constexpr std::int64_t extent(Axis /*axis*/) const noexcept {
    return extents_[place<Axis>];
  }
  template <class Axis>
  [[nodiscard]] constexpr std::int64_t stride(Axis /*axis*/) const noexcept {
    return strides_[place<Axis>];
  }

  /// The number of elements.
  [[nodiscard]] constexpr std::int64_t size() const noexcept {
    std::int64_t count = 1;
    for (const std::int64_t length : extents_) count *= length;
    return count;
  }
  [[nodiscard]] constexpr bool empty() const noexcept { return size() == 0; }

  /// Whether the elements are row-major with no gaps.
  [[nodiscard]] constexpr bool is_contiguous() const noexcept {
    return detail::is_row_major(extents_, strides_.data());
  }

  /// One element of host memory. Throws `index_error` outside the extents.
  T& operator()(detail::integer_for<Axes>... indices, call_site site = call_site::here()) const {
    static_assert(std::is_same_v<Space, host>, "lockstep: the host cannot index device memory");
    std::int64_t offset = 0;
    [[maybe_unused]] std::size_t at = 0;
    ((offset += offset_along(at++, indices, site)), ...);
    static_cast<void>(site);
    return data_[offset];
  }

  /// The part [begin, end) of one axis, with no copy. Throws `shape_error` outside the extent.
  template <class Axis>
  [[nodiscard]] auto slice(Axis /*axis*/, integer begin, integer end,
                           call_site site = call_site::here()) const {
    constexpr std::size_t at = place<Axis>;
    if (begin < 0 || end < begin || end > extents_[at]) refuse_range(at, begin, end, site);
    numbers kept = extents_;
    kept[at] = end - begin;
    using result =
        basic_view<T, Space,
                   std::conditional_t<std::is_same_v<detail::tag_of<Axes>, Axis>, Axis, Axes>...>;
    const bool nothing = empty() || begin == end;
    return result(typename result::trusted{}, nothing ? data_ : data_ + begin * strides_[at], kept,
                  strides_);
  }

  /// The view at one index of an axis, without that axis. Throws `index_error` outside the extent.
  template <class Axis>
  [[nodiscard]] auto select(Axis /*axis*/, integer index,
                            call_site site = call_site::here()) const {
    using result = typename detail::without_axis<basic_view<T, Space>, Axis, Axes...>::type;
    const std::int64_t offset = offset_along(place<Axis>, index, site);
    result made(typename result::trusted{}, empty() ? data_ : data_ + offset, {}, {});
    for (std::size_t from = 0, to = 0; from < extents_.size(); ++from) {
      if (from == place<Axis>) continue;
      made.extents_[to] = extents_[from];
      made.strides_[to++] = strides_[from];
    }
    return made;
  }

  /// The same elements with the axes in another order, with no copy.
  template <class... Order>
  [[nodiscard]] auto permute(Order... /*order*/) const noexcept {
    static_assert((0U | ... | (1U << place<Order>)) == (1U << rank) - 1 && sizeof...(Order) == rank,
                  "lockstep: permute needs each axis once");
    using result = basic_view<T, Space, Order...>;
    return result(typename result::trusted{}, data_, {extents_[place<Order>]...},
                  {strides_[place<Order>]...});
  }

 private:
  template <element, class, class...>
  friend class basic_view;
  template <element, class...>
  friend class tensor;
  struct trusted {};

  template <class Axis>
  static constexpr auto place = static_cast<std::size_t>(axes::template index_of<Axis>());

  static constexpr numbers complete_extents(
      const std::array<std::int64_t, dynamic_count>& dynamic_extents) noexcept {
    numbers all = static_extents;
    auto next = dynamic_extents.begin();
    for (std::int64_t& length : all) length = length == dynamic_extent ? *next++ : length;
    return all;
  }

  constexpr basic_view(trusted /*tag*/, T* data, const numbers& extents,
                       const numbers& strides) noexcept
      : data_(data), extents_(extents), strides_(strides) {}

  void validate(const detail::call_info& call) const {
    detail::require_addressable(call, data_, dtype_of<T>, extents_, strides_.data());
    for (std::size_t i = 0; i < extents_.size(); ++i) {
      if (static_extents[i] == dynamic_extent || static_extents[i] == extents_[i]) continue;
      call.refuse_shape(detail::text("the extent of axis '", axes::names[i], "'"),
                        detail::text(extents_[i]), "its type fixes it at",
                        detail::text(static_extents[i]), "use the axis without axis::fixed");
    }
  }

  [[nodiscard]] std::int64_t offset_along(std::size_t at, std::int64_t index,
                                          call_site site) const {
    if (index < 0 || index >= extents_[at]) {
      // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): `at` is below the rank.
      detail::refuse_coordinate({"view", site}, axes::names[at], index, extents_[at]);
    }
    return index * strides_[at];
  }

  [[noreturn]] void refuse_range(std::size_t at, std::int64_t begin, std::int64_t end,
                                 call_site site) const {
    detail::call_info{"slice", site}.refuse_shape(
        "the range", detail::text("[", begin, ", ", end, ")"),
        detail::text("axis '", axes::names[at], "' spans"), detail::text("[0, ", extents_[at], ")"),
        "give a begin and an end within it");
  }

  T* data_ = nullptr;
  numbers extents_ = {};
  numbers strides_ = {};
};

}  // namespace lockstep
