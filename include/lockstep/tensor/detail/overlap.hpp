// Whether views share memory. The answers are exact: interleaved slices of one buffer do not.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "lockstep/tensor/any_view.hpp"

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

/// The one sort of ranges, since each use of `std::sort` is slow to compile.
LOCKSTEP_LAZY
void sort_by_address(numbered_range* begin, numbered_range* end) noexcept {
  std::sort(begin, end, [](const numbered_range& a, const numbered_range& b) {
    return a.bounds.begin < b.bounds.begin;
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

/// Every range of bytes that the view covers, sorted by address. Only interleaved views need it.
LOCKSTEP_LAZY_COLD std::vector<numbered_range> byte_ranges_of(const any_view& values) {
  std::vector<numbered_range> ranges;
  const std::int64_t size = size_of(values.type());
  for_each_run(values, [&](std::int64_t offset, std::int64_t count, std::int64_t stride) {
    for (std::int64_t i = 0; i < (stride == 1 ? 1 : count); ++i) {
      const auto begin =
          reinterpret_cast<std::uintptr_t>(values.data()) + to_size((offset + i * stride) * size);
      ranges.push_back({{begin, begin + to_size((stride == 1 ? count : 1) * size)}, ranges.size()});
    }
  });
  sort_by_address(ranges.data(), ranges.data() + ranges.size());
  return ranges;
}

LOCKSTEP_LAZY
bool overlap(const any_view& a, const any_view& b) {
  if (a.size() == 0 || b.size() == 0) return false;
  const address_range ours = bounds_of(a);
  const address_range theirs = bounds_of(b);
  if (ours.end <= theirs.begin || theirs.end <= ours.begin) return false;
  if (ours.begin == theirs.begin || (a.is_contiguous() && b.is_contiguous())) return true;
  const auto left = byte_ranges_of(a);
  const auto right = byte_ranges_of(b);
  for (std::size_t i = 0, j = 0; i < left.size() && j < right.size();) {
    if (left[i].bounds.end <= right[j].bounds.begin) {
      ++i;
    } else if (right[j].bounds.end <= left[i].bounds.begin) {
      ++j;
    } else {
      return true;
    }
  }
  return false;
}

/// Whether two indices of one view name the same element, as after a broadcast.
LOCKSTEP_LAZY
bool repeats_elements(const any_view& values) {
  if (values.is_contiguous()) return false;
  const extent_span extents = values.extents();
  const extent_span strides = values.strides();
  // The quick proof that no element repeats: each axis steps past all that the finer axes reach.
  bool nested = true;
  for (std::size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] == 1) continue;
    if (strides[i] == 0) return true;
    std::int64_t finer_reach = 0;
    for (std::size_t j = 0; j < extents.size(); ++j) {
      if (j != i && strides[j] <= strides[i]) finer_reach += (extents[j] - 1) * strides[j];
    }
    nested = nested && strides[i] > finer_reach;
  }
  if (nested) return false;
  const auto ranges = byte_ranges_of(values);
  for (std::size_t i = 1; i < ranges.size(); ++i) {
    if (ranges[i].bounds.begin < ranges[i - 1].bounds.end) return true;
  }
  return false;
}

}  // namespace lockstep::detail
