// Ranges of a part's elements in row-major order, which is how files and updates cut tensors.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/train/detail/named_parts.hpp"

namespace lockstep::detail {

inline std::int64_t elements_of(const part_place& place) noexcept {
  return place.runs * place.run_length;
}

/// The index in the whole of a part's last element.
inline std::int64_t last_of(const part_place& place) noexcept {
  return place.start_of(place.runs - 1) + place.run_length - 1;
}

/// How many of a part's elements come before the whole's element `index`. So a range of the whole
/// meets a part in one range of the part.
inline std::int64_t count_before(const part_place& place, std::int64_t index) noexcept {
  auto rest = greater<std::int64_t>(index - place.first, 0);
  std::int64_t count = 0;
  std::int64_t inner = elements_of(place);
  for (int axis = place.axes; axis-- > 0;) {
    const std::int64_t steps = rest / place.strides[axis];
    if (steps >= place.extents[axis]) return count + inner;
    inner /= place.extents[axis];
    count += steps * inner;
    rest -= steps * place.strides[axis];
  }
  return count + lesser(rest, place.run_length);
}

/// Whether two parts of a tensor of `shape` have an element in common.
LOCKSTEP_LAZY
bool share_elements(const part_place& a, const part_place& b, extent_span shape) noexcept {
  if (a.runs == 1) return count_before(b, last_of(a) + 1) > count_before(b, a.first);
  if (b.runs == 1) return share_elements(b, a, shape);
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    const auto along = [&](std::int64_t index) { return index / stride % shape[axis]; };
    if (along(last_of(a)) < along(b.first) || along(last_of(b)) < along(a.first)) return false;
  }
  return true;
}

/// Like a view, but only some range of its elements need exist.
struct strided_elements {
  strided_elements(const any_view& values) noexcept
      : data(bytes_of(values)), type(values.type()), space(values.space()) {
    if (values.is_contiguous()) return;
    rank = values.extents().size();
    for (std::size_t axis = 0; axis < rank; ++axis) {
      extents[axis] = values.extents()[axis];
      strides[axis] = values.strides()[axis];
    }
  }

  /// The part at `place`, where `range` holds the whole's elements from `begin` on.
  strided_elements(std::byte* range, dtype its_type, memory_space its_space, std::int64_t begin,
                   const part_place& place) noexcept
      : data(range), offset(place.first - begin), type(its_type), space(its_space), rank(0) {
    for (int axis = place.axes; axis-- > 0; ++rank) {
      extents[rank] = place.extents[axis];
      strides[rank] = place.strides[axis];
    }
    extents[rank] = place.run_length;
    strides[rank++] = 1;
  }

  /// Calls `visit(box, index)` for the few views that make up the elements [begin, end), in order.
  /// `index` is that of the box's first element.
  template <class Visitor>
  void for_each_box(std::int64_t begin, std::int64_t end, const Visitor& visit) const {
    while (begin < end) {
      // The outermost axis along which whole steps can be taken from here.
      std::size_t axis = rank - 1;
      std::int64_t step = 1;
      while (axis > 0 && begin % (step * extents[axis]) == 0 && step * extents[axis] <= end - begin)
        step *= extents[axis--];
      std::int64_t box[max_rank] = {(end - begin) / step};
      if (axis > 0) box[0] = lesser(box[0], extents[axis] - begin / step % extents[axis]);
      for (std::size_t inner = axis + 1; inner < rank; ++inner) box[inner - axis] = extents[inner];
      visit(any_view(any_view_args{.data = data + offset_of(begin) * size_of(type),
                                   .type = type,
                                   .extents = {box, rank - axis},
                                   .strides = {strides + axis, rank - axis},
                                   .space = space,
                                   .writable = true},
                     nowhere),
            begin);
      begin += box[0] * step;
    }
  }

  [[nodiscard]] std::int64_t offset_of(std::int64_t index) const noexcept {
    std::int64_t at = offset;
    for (std::size_t axis = rank - 1; axis > 0; index /= extents[axis--])
      at += index % extents[axis] * strides[axis];
    return at + index * strides[0];
  }

  std::byte* data;
  std::int64_t offset = 0;  ///< From `data` to the first element.
  dtype type;
  memory_space space;
  std::size_t rank = 1;
  std::int64_t extents[max_rank] = {};  ///< The outermost is never read.
  std::int64_t strides[max_rank] = {1};
};

}  // namespace lockstep::detail
