// The CUDA kernel of pack and unpack. The list of tensors is passed as a kernel parameter, so
// there is no table to upload, and a captured graph keeps its own copy.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/cuda/copy.cuh"
#include "lockstep/exec/detail/cuda/engine.cuh"
#include "lockstep/pack/detail/pack/types.hpp"
#include "lockstep/tensor/detail/overlap.hpp"

namespace lockstep::detail {

/// The tensors of one launch. It must fit CUDA's limit of 32,764 bytes of kernel parameters.
struct pack_batch {
  static constexpr int most_tensors = 340;
  static constexpr int most_axes = 3 * most_tensors;

  struct entry {
    std::byte* data;
    std::int64_t offset;
    std::int64_t count;
    std::uint32_t first_tile;
    dtype type;
    dtype stored_type;
    /// Its axes start where the previous entry's end. A contiguous tensor has none.
    std::uint16_t axes_end;
  };

  struct axis {
    std::int64_t extent;
    std::int64_t stride;
  };

  [[nodiscard]] LOCKSTEP_FORMULA int axes_begin(int at) const {
    return at == 0 ? 0 : entries[at - 1].axes_end;
  }

  /// The elements along a tensor's innermost axis.
  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t run_length(int at) const {
    return entries[at].axes_end == axes_begin(at) ? entries[at].count : axes[axes_begin(at)].extent;
  }

  /// A warp for each short run would be mostly idle, so those are copied element by element.
  [[nodiscard]] LOCKSTEP_FORMULA bool copies_by_runs(int at) const {
    return run_length(at) >= lesser<std::int64_t>(entries[at].count, 2 * warp_lanes);
  }

  /// The copy of `length` elements along the innermost axis, from the `flat`-th in row-major order.
  [[nodiscard]] LOCKSTEP_FORMULA tiled_copy copy_of(int at, std::int64_t flat,
                                                    std::int64_t length) const {
    const entry& each = entries[at];
    const int innermost = axes_begin(at);
    const int end = each.axes_end;
    const element_run stored{buffer + each.offset + flat * size_of(each.stored_type),
                             each.stored_type};
    std::int64_t offset = 0;
    for (int next = innermost; next < end; ++next) {
      offset += flat % axes[next].extent * axes[next].stride;
      flat /= axes[next].extent;
    }
    const element_run ours{each.data + offset * size_of(each.type), each.type,
                           end == innermost ? 1 : axes[innermost].stride};
    if (way == direction::to_flat) return {stored, ours, length};
    return {ours, stored, length};
  }

  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t tiles_per_run(int at) const {
    return copy_of(at, 0, run_length(at)).most_tiles();
  }

  std::byte* buffer;
  direction way;
  int count;
  std::uint32_t tiles;
  std::int64_t tail_begin;  ///< From here to `tail_end` the buffer is zeroed.
  std::int64_t tail_end;
  entry entries[most_tensors];
  axis axes[most_axes];  ///< Each tensor's innermost first.
};

LOCKSTEP_DEVICE void copy_tile(const pack_batch& batch, int at, std::uint32_t tile) {
  if (batch.copies_by_runs(at)) {
    const std::int64_t length = batch.run_length(at);
    const auto tiles_each = static_cast<std::uint32_t>(batch.tiles_per_run(at));
    return batch.copy_of(at, tile / tiles_each * length, length).run(tile % tiles_each);
  }
  const std::int64_t first = std::int64_t{tile} * tiled_copy::elements_each;
  const std::int64_t end = lesser(first + tiled_copy::elements_each, batch.entries[at].count);
  for (std::int64_t flat = first + lane_index(); flat < end; flat += warp_lanes) {
    const tiled_copy one = batch.copy_of(at, flat, 1);
    copy_element(one.to.data, one.to.type, one.from.data, one.from.type);
  }
}

/// A warp copies one tile. It finds the tile's tensor by binary search.
template <class Engine>
__global__ __launch_bounds__(block_threads, blocks_per_sm::pack_kernel) void pack_kernel(
    const __grid_constant__ pack_batch batch) {
  const std::int64_t tile = warp_in_grid();
  if (tile >= batch.tiles) return;
  const auto zero = [&](std::int64_t begin, std::int64_t end) {
    for (begin += lane_index(); begin < end; begin += warp_lanes) batch.buffer[begin] = {};
  };
  if (tile == 0) zero(batch.tail_begin, batch.tail_end);

  int at = 0;
  for (int end = batch.count; end - at > 1;) {
    const int middle = (at + end) / 2;
    (batch.entries[middle].first_tile <= tile ? at : end) = middle;
  }
  const pack_batch::entry& each = batch.entries[at];
  if (batch.way == direction::to_flat && tile == each.first_tile) {
    const std::int64_t end = each.offset + each.count * size_of(each.stored_type);
    zero(end, ceil_div(end, slot_alignment) * slot_alignment);
  }
  copy_tile(batch, at, static_cast<std::uint32_t>(tile) - each.first_tile);
}

/// Collects tensors into batches, and launches each when it is full.
template <on_cuda Engine>
class pack_launcher {
 public:
  pack_launcher(const call_info& call, Engine& engine, direction way, std::byte* buffer) noexcept
      : call_(call), engine_(engine) {
    batch_.buffer = buffer;
    batch_.way = way;
  }

  void add(const any_view& values, const slot& place) {
    if (!has_room_for(values)) launch();
    const int at = batch_.count++;
    members_[at] = &values;
    written_[at] = bounds_of(values);
    batch_.entries[at] = {bytes_of(values),
                          place.offset,
                          place.count,
                          batch_.tiles,
                          values.type(),
                          place.type,
                          add_axes(values, batch_.axes_begin(at))};
    batch_.tiles += static_cast<std::uint32_t>(
        batch_.copies_by_runs(at) ? place.count / batch_.run_length(at) * batch_.tiles_per_run(at)
                                  : ceil_div(place.count, tiled_copy::elements_each));
  }

  void finish(std::int64_t tail_begin, std::int64_t tail_end) {
    batch_.tail_begin = tail_begin;
    batch_.tail_end = tail_end;
    launch();
  }

 private:
  /// Tensors that overlap are written by different launches, so that the later one's values stay.
  [[nodiscard]] bool has_room_for(const any_view& values) const {
    if (batch_.count == pack_batch::most_tensors ||
        batch_.axes_begin(batch_.count) + values.rank() > pack_batch::most_axes ||
        batch_.tiles > INT32_MAX) {
      return false;
    }
    if (batch_.way == direction::to_flat) return true;
    const address_range own = bounds_of(values);
    for (int at = 0; at < batch_.count; ++at) {
      const address_range& other = written_[at];
      if (own.begin < other.end && other.begin < own.end && overlap(values, *members_[at]))
        return false;
    }
    return true;
  }

  /// Appends the axes of `values`. It drops those of one element, and merges contiguous neighbours.
  std::uint16_t add_axes(const any_view& values, int begin) noexcept {
    int end = begin;
    for (std::size_t at = values.is_contiguous() ? 0 : values.extents().size(); at-- > 0;) {
      const pack_batch::axis next{values.extents()[at], values.strides()[at]};
      if (next.extent == 1) continue;
      pack_batch::axis* const inner = end == begin ? nullptr : &batch_.axes[end - 1];
      if (inner != nullptr && inner->extent * inner->stride == next.stride) {
        inner->extent *= next.extent;
      } else {
        batch_.axes[end++] = next;
      }
    }
    return static_cast<std::uint16_t>(end);
  }

  void launch() {
    engine_.launch(call_, pack_kernel<Engine>, blocks_for_warps(batch_.tiles), block_threads,
                   batch_);
    batch_.count = 0;
    batch_.tiles = 0;
  }

  call_info call_;
  Engine& engine_;
  pack_batch batch_ = {};
  const any_view* members_[pack_batch::most_tensors] = {};
  address_range written_[pack_batch::most_tensors] = {};
};

template <on_cuda Engine>
void launch_pack(const call_info& call, Engine& engine, direction way, view_span tensors,
                 layout_ref layout, std::byte* buffer) {
  const memory_probe probe = engine.probe();
  probe(call, "buffer",
        any_view({buffer, dtype::u8, {&layout.bytes, 1}, {}, memory_space::device}));
  for (std::size_t at = 0; at < tensors.size(); ++at) {
    // A name is built only for a tensor that is refused.
    if (!is_on_device(call, probe.device, tensors[at]))
      probe(call, text("tensors[", at, "]"), tensors[at]);
  }
  pack_launcher<Engine> launcher(call, engine, way, buffer);
  for (std::size_t at = 0; at < tensors.size(); ++at) {
    if (tensors[at].size() > 0) launcher.add(tensors[at], layout[at]);
  }
  const std::int64_t used =
      tensors.empty() ? 0
                      : checked_round_up(call, layout[tensors.size() - 1].end(), slot_alignment);
  launcher.finish(used, way == direction::to_flat ? layout.bytes : used);
  engine.conclude(call);
}

/// As in cpu.hpp. One kernel serves both directions and every dtype.
template <direction Way, bool Converts = true, on_cuda Engine>
void copy_slots(const call_info& call, Engine& engine, view_span tensors, layout_ref layout,
                std::byte* buffer) {
  launch_pack(call, engine, Way, tensors, layout, buffer);
}

}  // namespace lockstep::detail
