// Axes and memory spaces: the tags in a view's type.
#pragma once

#include <cstdint>
#include <type_traits>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// Any empty struct is an axis. A static member `name` gives it a name in messages.
namespace axis {

struct batch {
  static constexpr const char* name = "batch";
};
struct seq {
  static constexpr const char* name = "seq";
};
/// The tokens of packed rows, end to end.
struct token {
  static constexpr const char* name = "token";
};
struct vocab {
  static constexpr const char* name = "vocab";
};
/// The rows of a position table.
struct position {
  static constexpr const char* name = "position";
};
struct feature {
  static constexpr const char* name = "feature";
};
/// The only axis of a buffer whose elements need no other name.
struct flat {
  static constexpr const char* name = "flat";
};
/// One entry for each rank of a communicator.
struct rank {
  static constexpr const char* name = "rank";
};

/// `Axis` with an extent known at compile time. It is accepted wherever `Axis` is.
template <class Axis, std::int64_t Extent>
  requires(Extent >= 0)
struct fixed {};

}  // namespace axis

enum class memory_space : std::uint8_t { host, device };

/// Memory that the CPU reads.
struct host {
  static constexpr memory_space value = memory_space::host;
};
/// Memory that a GPU reads.
struct device {
  static constexpr memory_space value = memory_space::device;
};

/// The static extent of an axis whose extent is known only at run time.
inline constexpr std::int64_t dynamic_extent = -1;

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

}  // namespace detail
}  // namespace lockstep
