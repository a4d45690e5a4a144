// Running a formula (skeletons/rows.hpp) along dense floats, with SIMD.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "lockstep/exec/detail/cpu/copy.hpp"
#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// A row's live span as dense floats, which is all that kernels see.
struct dense_row {
  live_span span;
  const std::uint64_t* mask_bits = nullptr;  ///< Valid only if the span has holes.
  const float* inputs[row_params::max_inputs] = {};
  float* outputs[row_params::max_outputs] = {};
  /// Kernels prefetch this many bytes past each group that they read. Evenly paced, prefetches keep
  /// memory busier than a burst for each row does.
  std::int64_t lookahead[row_params::max_inputs] = {};
  /// Whether to write past the caches. The outputs then consist of whole cache lines.
  bool streams = false;
};

/// Calls `body(i)` for i from 0 to before `Count`, unrolled so that arrays stay in registers.
template <int Count, class Body>
LOCKSTEP_INLINE void unrolled(const Body& body) noexcept {
  if constexpr (Count > 0) {
    unrolled<Count - 1>(body);
    body(Count - 1);
  }
}

/// What each lane has gathered.
template <class V, class Formula>
struct lane_totals {
  V sum[Formula::sums + 1];
  V low[Formula::ranges + 1];
  V high[Formula::ranges + 1];
  /// 16 bits for each slot. As an array, g++ would shuffle the counts through a vector.
  std::uint64_t counts = 0;
  static_assert(Formula::counts <= 4);
  flagged_tokens flagged;
};

/// A group of sixteen tokens, or a pair of groups. Most are `AllLive`, and then need no masking.
template <class V, class Formula, bool AllLive, bool InBatch, class Group = V>
struct cpu_token {
  using lanes = V;
  static constexpr bool is_pair = !std::is_same_v<V, Group>;

  LOCKSTEP_INLINE V read(int slot) const noexcept {
    const float* const from = row.inputs[slot] + at;
    if constexpr (InBatch && V::is_tuned) prefetch<1>(from, row.lookahead[slot]);
    if constexpr (is_pair) prefetch<1>(from + lane_count, row.lookahead[slot]);
    if constexpr (AllLive) return V::load(from);
    return V::load_where(V::lanes_of(live_bits), from);
  }

  LOCKSTEP_INLINE void write(int slot, const V& x) const noexcept {
    float* const to = row.outputs[slot] + at;
    if (InBatch && row.streams) return live_or(x, 0.0F).stream(to);
    if constexpr (AllLive) return x.store(to);
    store_first(live_or(x, 0.0F), to, row.span.length - at);
  }

  LOCKSTEP_INLINE void add(int slot, const V& x) const noexcept {
    if constexpr (is_pair) {
      totals.sum[slot] = totals.sum[slot] + one_group(x, 0) + one_group(x, 1);
    } else {
      totals.sum[slot] = totals.sum[slot] + live_or(x, 0.0F);
    }
  }

  LOCKSTEP_INLINE void add_product(int slot, const V& x, const V& y) const noexcept {
    totals.sum[slot] = fma(live_or(x, 0.0F), live_or(y, 0.0F), totals.sum[slot]);
  }

  LOCKSTEP_INLINE void count(int slot, const typename V::mask& condition) const noexcept {
    const int count = std::popcount(AllLive ? condition.bits() : condition.bits() & live_bits);
    totals.counts += static_cast<std::uint64_t>(count) << 16 * slot;
  }

  LOCKSTEP_INLINE void flag(const typename V::mask& condition) const noexcept {
    if constexpr (is_pair) {
      if (!any_in(condition)) [[likely]]
        return;
    }
    const unsigned bits = AllLive ? condition.bits() : condition.bits() & live_bits;
    if (bits == 0) [[likely]]
      return;
    if (totals.flagged.count == 0) totals.flagged.first = at + std::countr_zero(bits);
    totals.flagged.count += std::popcount(bits);
  }

  /// Passes over NaN.
  LOCKSTEP_INLINE void range(int slot, const V& x) const noexcept {
    const auto include = [&](const Group& seen) LOCKSTEP_INLINE_LAMBDA {
      totals.low[slot] = min(seen, totals.low[slot]);
      totals.high[slot] = max(seen, totals.high[slot]);
    };
    if constexpr (is_pair) {
      include(one_group(x, 0));
      include(one_group(x, 1));
    } else {
      include(live_or(x, std::numeric_limits<float>::quiet_NaN()));
    }
  }

  LOCKSTEP_INLINE V live_or(const V& x, float otherwise) const noexcept {
    if constexpr (AllLive) return x;
    return select(V::lanes_of(live_bits), x, otherwise);
  }

  const dense_row& row;
  lane_totals<Group, Formula>& totals;
  std::int64_t at;
  unsigned live_bits;
};

/// A group of padding in a row that streams. A formula writes zeros there, and the compiler drops
/// its arithmetic. Reads only prefetch, since a later row may be longer.
template <class V>
struct padding_token {
  using lanes = V;

  LOCKSTEP_INLINE V read(int slot) const noexcept {
    prefetch<1>(row.inputs[slot] + at, row.lookahead[slot]);
    return 0.0F;
  }
  LOCKSTEP_INLINE void write(int slot, const V& /*x*/) const noexcept {
    V(0.0F).stream(row.outputs[slot] + at);
  }
  LOCKSTEP_INLINE void add(int /*slot*/, const V& /*x*/) const noexcept {}
  LOCKSTEP_INLINE void add_product(int /*slot*/, const V& /*x*/, const V& /*y*/) const noexcept {}
  LOCKSTEP_INLINE void count(int /*slot*/, const typename V::mask& /*condition*/) const noexcept {}
  LOCKSTEP_INLINE void flag(const typename V::mask& /*condition*/) const noexcept {}
  LOCKSTEP_INLINE void range(int /*slot*/, const V& /*x*/) const noexcept {}

  const dense_row& row;
  std::int64_t at;
};

/// Runs a formula on the groups that a map leaves out, in a row of `length` tokens that streams.
/// One loop covers both sides, since each call of the formula takes long to compile.
template <class V, class Formula>
LOCKSTEP_INLINE void stream_padding(const dense_row row, std::int64_t length,
                                    const Formula formula) noexcept {
  const std::int64_t mapped = (row.span.length + lane_count - 1) & -lane_count;
  for (std::int64_t at = -row.span.first; at < length - row.span.first - mapped; at += lane_count)
    formula(padding_token<V>{row, at < 0 ? at : at + mapped});
}

template <class Formula>
concept has_lean_form = requires(const Formula& formula) { formula.is_lean(); };

template <class Formula>
LOCKSTEP_INLINE bool is_lean(const Formula& formula) noexcept {
  if constexpr (has_lean_form<Formula>) return formula.is_lean();
  return false;
}

/// Unless `Masked`, the whole span is live, and the row neither prefetches nor streams.
template <bool Masked>
struct map_kernel {
  /// A lane adds at most 64 floats before its sum moves to a double.
  static constexpr std::int64_t block = 64 * lane_count;

  static LOCKSTEP_INLINE unsigned live_bits(const dense_row& row, std::int64_t at) noexcept {
    if (!Masked || row.span.live == row.span.length) return first_lanes(row.span.length - at);
    return row.mask_bits[at >> 6] >> (at & 63) & 0xffffU;
  }

  static LOCKSTEP_INLINE std::int64_t end_of_live_groups(const dense_row& row, std::int64_t at,
                                                         std::int64_t end) noexcept {
    if (!Masked || row.span.live == row.span.length) return end & -lane_count;
    while (at < end && live_bits(row, at) == 0xffff) at += lane_count;
    return at;
  }

  /// Runs the groups from `at` to before `stop`, which are wholly live. It may leave the last one.
  template <class V, class Formula>
  static LOCKSTEP_INLINE void run_live(const dense_row& row, const Formula& formula,
                                       lane_totals<V, Formula>& lanes, std::int64_t& at,
                                       std::int64_t stop) noexcept {
    if constexpr (has_lean_form<Formula> && requires { paired_with(lanes.sum[0]); }) {
      using pair = decltype(paired_with(lanes.sum[0]));
      for (; at + lane_count < stop; at += 2 * lane_count)
        formula(cpu_token<pair, Formula, true, Masked, V>{row, lanes, at, 0xffff});
    } else {
      for (; at < stop; at += lane_count)
        formula(cpu_token<V, Formula, true, Masked>{row, lanes, at, 0xffff});
    }
  }

  template <class V, class Formula>
  static LOCKSTEP_INLINE row_totals<Formula> run(const dense_row row, const Formula formula) {
    // In this copy of the loops, the compiler drops what lean options leave out.
    if constexpr (V::is_tuned && has_lean_form<Formula>) {
      if (formula.is_lean()) return run_row<V>(row, formula);
    }
    return run_row<V>(row, formula);
  }

  template <class V, class Formula>
  static LOCKSTEP_INLINE row_totals<Formula> run_row(const dense_row& row, const Formula& formula) {
    row_totals<Formula> totals;
    lane_totals<V, Formula> lanes;
    unrolled<Formula::ranges>([&](int i) LOCKSTEP_INLINE_LAMBDA {
      lanes.low[i] = std::numeric_limits<float>::infinity();
      lanes.high[i] = -std::numeric_limits<float>::infinity();
    });
    const std::int64_t length = row.span.length;
    for (std::int64_t at = 0; at < length;) {
      unrolled<Formula::sums>([&](int i) LOCKSTEP_INLINE_LAMBDA { lanes.sum[i] = 0.0F; });
      for (const std::int64_t end = std::min(at + block, length); at < end;) {
        if constexpr (V::is_tuned) {
          run_live(row, formula, lanes, at, end_of_live_groups(row, at, end));
          if (at >= end) break;
        }
        formula(cpu_token<V, Formula, false, Masked>{row, lanes, at, live_bits(row, at)});
        at += lane_count;
      }
      unrolled<Formula::sums>([&](int i) LOCKSTEP_INLINE_LAMBDA {
        if (i > 0 && is_lean(formula)) return;
        totals.sum[i] += static_cast<double>(fold_lanes<across::sum>(lanes.sum[i]));
      });
      unrolled<Formula::counts>([&](int i) LOCKSTEP_INLINE_LAMBDA {
        totals.count[i] += static_cast<std::uint16_t>(lanes.counts >> 16 * i);
      });
      lanes.counts = 0;
    }
    unrolled<Formula::ranges>([&](int i) LOCKSTEP_INLINE_LAMBDA {
      if (is_lean(formula)) return;
      totals.low[i] = fold_lanes<across::min>(lanes.low[i]);
      totals.high[i] = fold_lanes<across::max>(lanes.high[i]);
    });
    totals.flagged = lanes.flagged;
    return totals;
  }
};

/// `to` has room up to a whole number of groups.
struct fill_kernel {
  template <class V>
  static LOCKSTEP_INLINE void run(float* to, std::int64_t count, float value) {
    for (std::int64_t at = 0; at < count; at += lane_count) V(value).store(to + at);
  }
};

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
