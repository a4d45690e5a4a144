// Axes and memory spaces: the tags in a view's type.
#pragma once

#include <cstdint>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// Any empty struct is an axis. A static member `name` gives it a name in messages.
namespace axis {

/// The rows of a batch: one for each sequence.
struct batch {
  static constexpr const char* name = "batch";
};
/// The positions of a padded row.
struct seq {
  static constexpr const char* name = "seq";
};
/// The tokens of packed rows, end to end.
struct token {
  static constexpr const char* name = "token";
};
/// The tokens of the vocabulary.
struct vocab {
  static constexpr const char* name = "vocab";
};
/// A list of some tokens of the vocabulary, such as a sampler's kept set or a teacher's top k.
struct choice {
  static constexpr const char* name = "choice";
};
/// The rows of a position table.
struct position {
  static constexpr const char* name = "position";
};
/// The hidden size.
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

/// `host` and `device` as run-time values.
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

/// The most axes that a view can have.
inline constexpr int max_rank = 8;

}  // namespace lockstep
