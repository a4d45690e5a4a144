// Whether views share memory. The answers are exact: interleaved slices of one buffer do not.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/tensor/any_view.hpp"
#include "lockstep/tensor/detail/stride_sum.hpp"

namespace lockstep::detail {

struct address_range {
  std::uintptr_t begin;
  std::uintptr_t end;
};

/// A range, and which of several it is.
struct numbered_range {
  address_range bounds;
  std::size_t index;
};

/// By address, then by index. The one sort of ranges, since each `std::sort` is slow to compile.
LOCKSTEP_LAZY
void sort_by_address(numbered_range* begin, numbered_range* end) noexcept {
  std::sort(begin, end, [](const numbered_range& a, const numbered_range& b) {
    return a.bounds.begin != b.bounds.begin ? a.bounds.begin < b.bounds.begin : a.index < b.index;
  });
}

/// From the first byte of a view that is not empty to one past its last.
LOCKSTEP_LAZY
address_range bounds_of(const any_view& values) noexcept {
  std::int64_t reach = values.size();
  if (!values.is_contiguous()) {
    reach = 1;
    for (std::size_t i = 0; i < values.extents().size(); ++i) {
      reach += (values.extents()[i] - 1) * values.strides()[i];
    }
  }
  const auto begin = reinterpret_cast<std::uintptr_t>(values.data());
  return {begin, begin + to_size(reach * size_of(values.type()))};
}

/// Whether both name the same elements in the same order.
LOCKSTEP_LAZY
bool same_elements(const any_view& a, const any_view& b) noexcept {
  if (a.data() != b.data() || a.type() != b.type() || a.size() != b.size()) return false;
  if (a.is_contiguous() && b.is_contiguous()) return true;
  if (a.rank() != b.rank()) return false;
  for (std::size_t i = 0; i < a.extents().size(); ++i) {
    if (a.extents()[i] != b.extents()[i]) return false;
    if (a.extents()[i] > 1 && a.strides()[i] != b.strides()[i]) return false;
  }
  return true;
}

LOCKSTEP_LAZY
bool overlap(const any_view& a, const any_view& b) {
  if (a.size() == 0 || b.size() == 0) return false;
  const address_range ours = bounds_of(a);
  const address_range theirs = bounds_of(b);
  if (ours.end <= theirs.begin || theirs.end <= ours.begin) return false;
  if (ours.begin == theirs.begin || (a.is_contiguous() && b.is_contiguous())) return true;
  // Counted up from a's first byte and down from b's last, a shared byte's two offsets add up to
  // the distance between those.
  stride_sum offsets;
  for (const any_view* const values : {&a, &b}) {
    const std::int64_t size = size_of(values->type());
    offsets.add(1, to_size(size - 1));
    for (std::size_t i = 0; i < values->extents().size(); ++i) {
      offsets.add(to_size(values->strides()[i]) * to_size(size), to_size(values->extents()[i] - 1));
    }
  }
  return offsets.can_equal(theirs.end - 1 - ours.begin);
}

/// Whether two indices of one view name the same element, as after a broadcast.
LOCKSTEP_LAZY
bool repeats_elements(const any_view& values) {
  if (values.is_contiguous()) return false;
  const extent_span extents = values.extents();
  const extent_span strides = values.strides();
  // Two such indices first differ on some axis, by 1 or more. On each later axis they differ by
  // anything from 1 - extent to extent - 1.
  stride_sum later;
  std::uint64_t later_reach = 0;
  for (std::size_t i = extents.size(); i-- > 0;) {
    if (extents[i] == 1) continue;
    const std::uint64_t stride = to_size(strides[i]);
    const std::uint64_t last = to_size(extents[i] - 1);
    if (stride <= later_reach) {
      stride_sum difference = later;
      difference.add(stride, last - 1);
      if (difference.can_equal(later_reach - stride)) return true;
    }
    later.add(stride, 2 * last);
    later_reach += stride * last;
  }
  return false;
}

}  // namespace lockstep::detail
