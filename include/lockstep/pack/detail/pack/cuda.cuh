// The CUDA kernel of pack, unpack and scaling. The list of tensors is passed as a kernel parameter,
// so there is no table to upload, and a captured graph keeps its own copy.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/cuda/copy.cuh"
#include "lockstep/exec/detail/cuda/engine.cuh"
#include "lockstep/pack/detail/pack/types.hpp"
#include "lockstep/tensor/detail/overlap.hpp"

namespace lockstep::detail {

struct pack_mode {
  direction way;
  std::byte* buffer;  ///< Null to scale the tensors where they lie.
  scale_factor factor = {};
  /// The slots are of a 16-bit type, and the buffer holds each as f32 at twice its offset.
  bool widens = false;

  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t stretch() const { return widens ? 2 : 1; }
};

/// The tensors of one launch. It must fit CUDA's limit of 32,764 bytes of kernel parameters.
struct pack_batch {
  static constexpr int most_tensors = 340;
  static constexpr int most_axes = 3 * most_tensors;

  struct entry {
    std::byte* data;
    std::int64_t offset;
    std::int64_t count;
    std::uint32_t first_piece;     ///< A piece is one warp's work.
    std::uint32_t pieces_per_run;  ///< 0 if it is copied element by element.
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

  /// The copy of `length` elements along the innermost axis, from the `flat`-th in row-major order.
  [[nodiscard]] LOCKSTEP_FORMULA tiled_copy copy_of(int at, std::int64_t flat,
                                                    std::int64_t length) const {
    const entry& each = entries[at];
    const int innermost = axes_begin(at);
    const int end = each.axes_end;
    const std::int64_t stored_at = each.offset + flat * size_of(each.stored_type);
    std::int64_t offset = 0;
    for (int next = innermost; next < end; ++next) {
      offset += flat % axes[next].extent * axes[next].stride;
      flat /= axes[next].extent;
    }
    const element_run ours{each.data + offset * size_of(each.type), each.type,
                           end == innermost ? 1 : axes[innermost].stride};
    if (mode.buffer == nullptr) return {ours, ours, length};
    const element_run stored{mode.buffer + stored_at, each.stored_type};
    if (mode.way == direction::to_flat) return {stored, ours, length};
    return {ours, stored, length};
  }

  pack_mode mode;
  int count;
  std::uint32_t pieces;
  int tiles_each;           ///< In a piece of a run.
  std::int64_t tail_begin;  ///< From here to `tail_end` the buffer is zeroed.
  std::int64_t tail_end;
  entry entries[most_tensors];
  axis axes[most_axes];  ///< Each tensor's innermost first.
};

/// The entry that holds a piece, by binary search.
template <class Batch>
LOCKSTEP_DEVICE int entry_of_piece(const Batch& batch, std::int64_t piece) {
  int at = 0;
  for (int end = batch.count; end - at > 1;) {
    const int middle = (at + end) / 2;
    (batch.entries[middle].first_piece <= piece ? at : end) = middle;
  }
  return at;
}

LOCKSTEP_DEVICE void copy_piece(const pack_batch& batch, int at, std::uint32_t piece,
                                const scaling& scale) {
  const pack_batch::entry& each = batch.entries[at];
  if (each.pieces_per_run != 0) {
    const std::int64_t length = batch.run_length(at);
    const tiled_copy copy = batch.copy_of(at, piece / each.pieces_per_run * length, length);
    const std::int64_t first = std::int64_t{piece % each.pieces_per_run} * batch.tiles_each;
    return copy.run(first, first + batch.tiles_each, scale);
  }
  const std::int64_t first = std::int64_t{piece} * tiled_copy::elements_each;
  const std::int64_t end = lesser(first + tiled_copy::elements_each, each.count);
  for (std::int64_t flat = first + lane_index(); flat < end; flat += warp_lanes) {
    const tiled_copy one = batch.copy_of(at, flat, 1);
    copy_element(one.to.data, one.to.type, one.from.data, one.from.type, scale);
  }
}

template <class Engine>
__global__ __launch_bounds__(block_threads, blocks_per_sm::pack_kernel) void pack_kernel(
    const __grid_constant__ pack_batch batch) {
  const pack_mode& mode = batch.mode;
  const std::int64_t piece = warp_in_grid();
  if (piece >= batch.pieces) return;
  const scaling scale{once_for_warp([&] { return mode.factor.value(); })};
  if (mode.buffer == nullptr && scale.is_none()) return;
  const auto zero = [&](std::int64_t begin, std::int64_t end) {
#pragma unroll 1
    for (begin += lane_index(); begin < end; begin += warp_lanes) mode.buffer[begin] = {};
  };
  if (piece == 0) zero(batch.tail_begin, batch.tail_end);

  const int at = entry_of_piece(batch, piece);
  const pack_batch::entry& each = batch.entries[at];
  if (mode.way == direction::to_flat && piece == each.first_piece) {
    const std::int64_t end = each.offset + each.count * size_of(each.stored_type);
    zero(end, end + (-end & (slot_alignment * mode.stretch() - 1)));
  }
  copy_piece(batch, at, static_cast<std::uint32_t>(piece) - each.first_piece, scale);
}

/// Collects tensors into batches, and launches each when it is full.
template <on_cuda Engine>
class pack_launcher {
 public:
  pack_launcher(const call_info& call, Engine& engine, const pack_mode& mode) noexcept
      : call_(call), engine_(engine) {
    batch_.mode = mode;
  }

  /// An empty tensor is skipped, whatever its slot's size.
  void add(const any_view& values, const slot& place) {
    if (values.size() == 0) return;
    if (!has_room_for(values)) launch();
    const int at = batch_.count++;
    members_[at] = &values;
    written_[at] = bounds_of(values);
    batch_.entries[at] = {.data = bytes_of(values),
                          .offset = place.offset * batch_.mode.stretch(),
                          .count = place.count,
                          .first_piece = 0,
                          .pieces_per_run = 0,
                          .type = values.type(),
                          .stored_type = batch_.mode.widens ? dtype::f32 : place.type,
                          .axes_end = add_axes(values, batch_.axes_begin(at))};
    tiles_ += cut_into_pieces(at, 1);
  }

  /// Also zeroes those bytes of the buffer, if it launches anything.
  void finish(std::int64_t tail_begin = 0, std::int64_t tail_end = 0) {
    batch_.tail_begin = tail_begin * batch_.mode.stretch();
    batch_.tail_end = tail_end * batch_.mode.stretch();
    launch();
  }

 private:
  /// Tensors that overlap are written by different launches, so that the later one's values stay.
  [[nodiscard]] bool has_room_for(const any_view& values) const {
    if (batch_.count == pack_batch::most_tensors ||
        batch_.axes_begin(batch_.count) + values.rank() > pack_batch::most_axes ||
        tiles_ > INT32_MAX) {
      return false;
    }
    if (batch_.mode.way == direction::to_flat || batch_.mode.buffer == nullptr) return true;
    const address_range own = bounds_of(values);
    for (int at = 0; at < batch_.count; ++at) {
      const address_range& other = written_[at];
      if (own.begin < other.end && other.begin < own.end && overlap(values, *members_[at]))
        return false;
    }
    return true;
  }

  /// Sets an entry's `pieces_per_run`, and returns all its pieces.
  std::int64_t cut_into_pieces(int at, std::int64_t tiles_each) noexcept {
    pack_batch::entry& each = batch_.entries[at];
    const std::int64_t length = batch_.run_length(at);
    // A warp for each short run would be mostly idle, so those are copied element by element.
    if (length < lesser<std::int64_t>(each.count, 2 * warp_lanes))
      return ceil_div(each.count, tiled_copy::elements_each);
    each.pieces_per_run = static_cast<std::uint32_t>(
        ceil_div(batch_.copy_of(at, 0, length).most_tiles(), tiles_each));
    return each.count / length * each.pieces_per_run;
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
    batch_.tiles_each = engine_.tiles_per_warp(tiles_);
    batch_.pieces = 0;
    for (int at = 0; at < batch_.count; ++at) {
      batch_.entries[at].first_piece = batch_.pieces;
      batch_.pieces += static_cast<std::uint32_t>(cut_into_pieces(at, batch_.tiles_each));
    }
    engine_.launch(call_, pack_kernel<Engine>, blocks_for_warps(batch_.pieces), block_threads,
                   batch_);
    batch_.count = 0;
    tiles_ = 0;
  }

  call_info call_;
  Engine& engine_;
  pack_batch batch_ = {};
  std::int64_t tiles_ = 0;
  const any_view* members_[pack_batch::most_tensors] = {};
  address_range written_[pack_batch::most_tensors] = {};
};

/// Copies one tensor to or from the start of `mode.buffer`, which holds it as `stored`.
template <on_cuda Engine>
void pack_one(const call_info& call, Engine& engine, const any_view& values, dtype stored,
              const pack_mode& mode) {
  pack_launcher<Engine> launcher(call, engine, mode);
  launcher.add(values, {stored, values.size()});
  launcher.finish();
}

template <on_cuda Engine>
void launch_pack(const call_info& call, Engine& engine, view_span tensors, layout_ref layout,
                 const pack_mode& mode) {
  const memory_probe probe = engine.probe();
  probe(call, "buffer",
        any_view({mode.buffer, dtype::u8, {&layout.bytes, 1}, {}, memory_space::device}));
  for (std::size_t at = 0; at < tensors.size(); ++at) {
    // A name is built only for a tensor that is refused.
    if (!is_on_device(call, probe.device, tensors[at]))
      probe(call, text("tensors[", at, "]"), tensors[at]);
  }
  pack_launcher<Engine> launcher(call, engine, mode);
  for (std::size_t at = 0; at < tensors.size(); ++at) launcher.add(tensors[at], layout[at]);
  const std::int64_t used =
      tensors.empty() ? 0
                      : checked_round_up(call, layout[tensors.size() - 1].end(), slot_alignment);
  launcher.finish(used, mode.way == direction::to_flat ? layout.bytes : used);
  engine.conclude(call);
}

/// As in cpu.hpp. One kernel serves both directions and every dtype.
template <direction Way, bool Converts = true, on_cuda Engine>
void copy_slots(const call_info& call, Engine& engine, view_span tensors, layout_ref layout,
                std::byte* buffer) {
  launch_pack(call, engine, tensors, layout, {Way, buffer});
}

}  // namespace lockstep::detail
