// The CPU kernel of pack and unpack.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "lockstep/exec/detail/cpu/copy.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/pack/detail/pack/types.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Copies consecutive small f32 tensors, for which a call to memcpy would cost more than the bytes.
/// Returns the index of the first tensor that it did not copy.
template <direction Way>
struct small_tensors_kernel {
  static constexpr std::int64_t most_elements = 256;

  static bool takes(const any_view& values) noexcept {
    return values.type() == dtype::f32 && values.is_contiguous() && values.size() <= most_elements;
  }

  template <class V, class Stored>
  static LOCKSTEP_INLINE std::size_t run(const view_span tensors, const layout_ref layout,
                                         std::byte* buffer, std::size_t at, Stored /*type*/) {
    // A slot is copied in whole vectors. The excess lands in the gap, as zeros, and in later slots,
    // which are written afterwards; so stop short of the buffer's end.
    const std::int64_t last_end = layout.bytes - lane_count * std::int64_t{sizeof(Stored)};
    for (; at < tensors.size(); ++at) {
      const slot place = layout[at];
      const std::int64_t count = tensors[at].size();
      if (!takes(tensors[at]) || place.type != dtype_of<Stored> ||
          place.offset + count * std::int64_t{sizeof(Stored)} > last_end) {
        break;
      }
      if (count == 0) continue;  // Its address may be null.
      auto* const values = static_cast<float*>(tensors[at].data());
      auto* const stored = reinterpret_cast<Stored*>(buffer + place.offset);
      std::int64_t i = 0;
      if constexpr (Way == direction::to_flat) {
        for (; i + lane_count < count; i += lane_count) V::load(values + i).store(stored + i);
        V::load_where(V::lanes_of(first_lanes(count - i)), values + i).store(stored + i);
      } else {
        for (; i + lane_count < count; i += lane_count) V::load(stored + i).store(values + i);
        store_first(V::load(stored + i), values + i, count - i);
      }
    }
    return at;
  }
};

/// Copies one tensor of any size to or from its slot, on several threads if it is large.
LOCKSTEP_LAZY
void copy_tensor(cpu_engine& engine, const any_view& values, direction way, element_run stored,
                 stores mode) {
  if (!values.is_contiguous()) return copy_flat(engine.level(), values, way, stored, mode);
  constexpr std::int64_t piece = 1 << 14;
  const std::int64_t pieces = ceil_div(values.size(), piece);
  const int workers = engine.workers_for(pieces, 0.1 * static_cast<double>(values.size_bytes()));
  engine.parallel_for(pieces, workers, [&](std::int64_t begin, std::int64_t end, int) {
    const std::int64_t first = begin * piece;
    const std::int64_t count = std::min(end * piece, values.size()) - first;
    const element_run ours{bytes_of(values) + first * size_of(values.type()), values.type()};
    const element_run theirs{stored.data + first * size_of(stored.type), stored.type};
    way == direction::to_flat ? copy_run(engine.level(), theirs, ours, count, mode)
                              : copy_run(engine.level(), ours, theirs, count, mode);
    if (workers > 1) finish_streaming();
  });
}

/// Packs or unpacks in list order. An empty tensor is skipped, whatever its slot's size. A caller
/// whose slots all have their tensors' dtypes clears `Converts`, and so compiles fewer kernels.
template <direction Way, bool Converts = true>
void copy_slots(const call_info& /*call*/, cpu_engine& engine, view_span tensors, layout_ref layout,
                std::byte* buffer) {
  using small = small_tensors_kernel<Way>;
  const stores mode = stores_for(layout.bytes);
  const auto zero_gap_before = [&](std::size_t next) {
    if (Way == direction::from_flat || next == 0) return;
    const std::int64_t begin = layout[next - 1].end();
    const std::int64_t end = next < tensors.size() ? layout[next].offset : layout.bytes;
    if (end > begin) std::memset(buffer + begin, 0, to_size(end - begin));
  };
  for (std::size_t at = 0; at < tensors.size(); zero_gap_before(at)) {
    const std::size_t first = at;
    const slot place = layout[at];
    if (small::takes(tensors[at])) {
      const auto run = [&](auto stored) {
        return run_kernel<small>(engine.level(), tensors, layout, buffer, first, stored);
      };
      if constexpr (Converts) {
        at = visit_real(place.type, run);
      } else {
        at = run(float{});
      }
    }
    if (at == first)
      copy_tensor(engine, tensors[at++], Way, {buffer + place.offset, place.type}, mode);
  }
  finish_streaming();
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
