// A range of a part's elements as an update copies it, to or from a bucket.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/train/detail/part_ranges.hpp"

namespace lockstep::detail {

/// A copy between the elements [begin, begin + count) of `elements`, and a slot of a bucket.
struct piece_copy {
  strided_elements elements;
  std::int64_t begin;
  std::int64_t count;
  std::byte* slot;  ///< Aligned to 16 bytes. Null to copy nothing, and only take the digest.
  dtype slot_type;

  /// The slot's elements [from, to), which are numbered as `elements` are.
  [[nodiscard]] any_view in_slot(std::int64_t from, std::int64_t to) const {
    const std::int64_t length = to - from;
    return any_view(
        {slot + (from - begin) * size_of(slot_type), slot_type, {&length, 1}, {}, elements.space},
        nowhere);
  }
};

/// A part's digest in an update is that of its elements as a tensor of their own.
inline tensor_part numbered_from(std::int64_t index, const any_view& values) noexcept {
  return {values, {.first = index, .run_length = values.size(), .runs = 1}};
}

}  // namespace lockstep::detail
