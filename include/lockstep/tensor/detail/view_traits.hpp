// What views know at compile time: the traits of axes, and which types convert to which views.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "lockstep/core/dtype.hpp"
#include "lockstep/tensor/axis.hpp"

namespace lockstep {

template <element T, class Space, class... Axes>
class basic_view;
template <element T, class... Axes>
class tensor;

namespace detail {

template <class Axis>
struct axis_traits {
  static_assert(std::is_empty_v<Axis>, "lockstep: an axis is an empty struct, such as axis::batch");
  using tag = Axis;
  static constexpr std::int64_t extent = dynamic_extent;
  static constexpr const char* name = [] {
    if constexpr (requires { static_cast<const char*>(Axis::name); }) {
      return Axis::name;
    } else {
      return "";
    }
  }();
};

template <class Axis, std::int64_t Extent>
struct axis_traits<axis::fixed<Axis, Extent>> : axis_traits<Axis> {
  static constexpr std::int64_t extent = Extent;
};

template <class Axis>
using tag_of = typename axis_traits<Axis>::tag;

/// A view's axes without their static extents.
template <class... Tags>
struct axis_list {
  static constexpr const char* names[] = {axis_traits<Tags>::name..., ""};

  /// The place of the one axis with this tag.
  template <class Tag>
  static constexpr int index_of() noexcept {
    static_assert((0 + ... + int{std::is_same_v<Tag, Tags>}) == 1,
                  "lockstep: the view must have this axis exactly once");
    int index = 0;
    static_cast<void>(((std::is_same_v<Tag, Tags> || (++index, false)) || ...));
    return index < int{sizeof...(Tags)} ? index : 0;
  }
};

/// A typed view, or an owner that lends one.
template <class Source>
concept lends_view = requires(Source& source) { typename decltype(source.view())::axes; };

// A struct, because nvcc 12.1 confuses an alias of this decltype with std::ranges::iterator_t.
template <class Source>
struct lent_view_of {
  using type = decltype(std::declval<Source&>().view());
};
template <class Source>
using lent_view = typename lent_view_of<Source>::type;

/// Refuses a temporary that owns its memory, which a member `view_type` marks. `Source` is as a
/// forwarding reference deduced it.
template <class Source>
constexpr void require_not_temporary() noexcept {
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

}  // namespace lockstep
