// The pairs of a list's views that may share memory, found by sorting and not by trying each pair.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/tensor/detail/overlap.hpp"
#include "lockstep/tensor/tensor_list.hpp"

namespace lockstep::detail {

/// Modulo `period`, all bytes of a view lie within so many from its first. It is at most `period`.
LOCKSTEP_LAZY
std::uintptr_t width_modulo(const any_view& values, std::uintptr_t period) noexcept {
  const std::uintptr_t size = to_size(size_of(values.type()));
  std::uintptr_t width = size;
  for (std::size_t i = 0; i < values.extents().size(); ++i)
    width += to_size(values.extents()[i] - 1) * (to_size(values.strides()[i]) * size % period);
  return lesser(width, period);
}

/// The sorted ranges of interleaved views, modulo whichever stride of three of them parts them
/// best. The columns of a matrix then lie side by side. A range that wraps around is listed as two.
LOCKSTEP_LAZY
std::vector<numbered_range> ranges_modulo_stride(view_span views,
                                                 std::span<const numbered_range> interleaved) {
  std::uintptr_t period = UINTPTR_MAX / 2;  // With no stride, the addresses themselves.
  double least_cover = infinity;
  for (const std::size_t at : {std::size_t{0}, interleaved.size() / 2, interleaved.size() - 1}) {
    const any_view& chosen = views[interleaved[at].index];
    for (std::size_t i = 0; i < chosen.extents().size(); ++i) {
      const std::uintptr_t stride = to_size(chosen.strides()[i]) * to_size(size_of(chosen.type()));
      if (chosen.extents()[i] == 1 || stride == 0) continue;
      double cover = 0;
      for (const numbered_range& each : interleaved)
        cover += static_cast<double>(width_modulo(views[each.index], stride)) /
                 static_cast<double>(stride);
      if (cover >= least_cover) continue;
      least_cover = cover;
      period = stride;
    }
  }
  std::vector<numbered_range> ranges(2 * interleaved.size());
  std::size_t count = 0;
  for (const numbered_range& each : interleaved) {
    const std::uintptr_t begin = (each.bounds.begin - interleaved[0].bounds.begin) % period;
    const std::uintptr_t end = begin + width_modulo(views[each.index], period);
    ranges[count++] = {{begin, end}, each.index};
    if (end > period) ranges[count++] = {{0, end - period}, each.index};
  }
  ranges.resize(count);
  sort_by_address(ranges.data(), ranges.data() + count);
  return ranges;
}

/// Calls `visit(earlier, later)`, perhaps twice, for each pair that may overlap. If that returns
/// true the two are the same elements, and `later` stands for both from there on.
LOCKSTEP_LAZY
void for_each_possible_overlap(view_span views,
                               function_ref<bool(std::size_t, std::size_t)> visit) {
  std::vector<numbered_range> by_address(views.size());
  numbered_range* end = by_address.data();
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i].size() > 0) *end++ = {bounds_of(views[i]), i};
  }
  sort_by_address(by_address.data(), end);
  for (const numbered_range* next = by_address.data(); next != end;) {
    const numbered_range* const first = next++;
    for (auto reach = first->bounds.end; next != end && next->bounds.begin < reach; ++next)
      reach = greater(reach, next->bounds.end);
    if (next - first == 1) continue;
    const std::vector<numbered_range> ranges = ranges_modulo_stride(views, {first, next});
    for (auto a = ranges.begin(); a != ranges.end(); ++a) {
      for (auto b = a + 1; b != ranges.end() && b->bounds.begin < a->bounds.end; ++b) {
        if (a->index == b->index) continue;
        const bool are_same = visit(lesser(a->index, b->index), greater(a->index, b->index));
        if (are_same && a->bounds.begin == b->bounds.begin && a->bounds.end == b->bounds.end) break;
      }
    }
  }
}

}  // namespace lockstep::detail
