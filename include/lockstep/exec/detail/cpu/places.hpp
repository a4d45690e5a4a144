// Visiting the few floats of a row that lie in an interval, without a branch for each of the rest.
#pragma once

#include <bit>
#include <cstdint>

#include "lockstep/exec/detail/cpu/map.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Calls `visit(i, value)`, in order, where input 0 is live and in [low, high].
template <bool Masked>
struct places_between_kernel {
  template <class V, class Visit>
  static LOCKSTEP_INLINE void run(const dense_row row, float low, float high, const Visit visit) {
    const float* const values = row.inputs[0];
    for (std::int64_t first = 0; first < row.span.length; first += 4 * lane_count) {
      if (!Masked && first + 4 * lane_count <= row.span.length) {
        // Where the interval is a row's top, most groups are wholly below it.
        const auto is_below = [&](int group) LOCKSTEP_INLINE_LAMBDA {
          return V::load(values + first + group * lane_count) < V(low);
        };
        if (((is_below(0) & is_below(1)) & (is_below(2) & is_below(3))).bits() == 0xffff) continue;
      }
      std::uint64_t found = 0;
      for (int step = 0; step < 4 * lane_count; step += lane_count) {
        const std::int64_t at = first + step;
        if (at >= row.span.length) break;
        const unsigned live = row.span.live == row.span.length
                                  ? first_lanes(row.span.length - at)
                                  : map_kernel<Masked>::live_bits(row, at);
        prefetch<1>(values + at, row.lookahead[0]);
        const V x =
            live == 0xffff ? V::load(values + at) : V::load_where(V::lanes_of(live), values + at);
        // NaN differs from everything.
        found |= std::uint64_t{live & ~(min(max(x, V(low)), V(high)) != x).bits()} << step;
      }
      for (; found != 0; found &= found - 1) {
        const std::int64_t at = first + std::countr_zero(found);
        visit(at, values[at]);
      }
    }
  }
};

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
