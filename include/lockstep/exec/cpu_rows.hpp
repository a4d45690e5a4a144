// Row programs (row_job.hpp) on the CPU.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <new>
#include <utility>

#include "lockstep/core/tally.hpp"
#include "lockstep/exec/cpu_copy.hpp"
#include "lockstep/exec/cpu_engine.hpp"
#include "lockstep/exec/cpu_mask.hpp"
#include "lockstep/exec/row_job.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// A row's live span as dense floats, which is all that kernels see.
struct dense_row {
  live_span span;
  std::uint64_t* mask_bits = nullptr;
  const float* inputs[row_job::most_inputs] = {};
  float* outputs[row_job::most_outputs] = {};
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

/// Sixteen tokens of a row. Most groups are `AllLive`, and then need no masking.
template <class V, class Formula, bool AllLive>
struct cpu_token {
  using lanes = V;

  LOCKSTEP_INLINE V read(int slot) const noexcept {
    const float* const from = row.inputs[slot] + at;
    if constexpr (AllLive) return V::load(from);
    return V::load_where(V::lanes_of(live_bits), from);
  }

  LOCKSTEP_INLINE void write(int slot, const V& x) const noexcept {
    float* const to = row.outputs[slot] + at;
    if constexpr (AllLive) return x.store(to);
    store_first(live_or(x, 0.0F), to, row.span.length - at);
  }

  LOCKSTEP_INLINE void add(int slot, const V& x) const noexcept {
    totals.sum[slot] = totals.sum[slot] + live_or(x, 0.0F);
  }

  LOCKSTEP_INLINE void count(int slot, const typename V::mask& condition) const noexcept {
    const int count = std::popcount(AllLive ? condition.bits() : condition.bits() & live_bits);
    totals.counts += static_cast<std::uint64_t>(count) << 16 * slot;
  }

  LOCKSTEP_INLINE void flag(const typename V::mask& condition) const noexcept {
    const unsigned bits = AllLive ? condition.bits() : condition.bits() & live_bits;
    if (bits == 0) [[likely]]
      return;
    if (totals.flagged.count == 0) totals.flagged.first = at + std::countr_zero(bits);
    totals.flagged.count += std::popcount(bits);
  }

  /// Passes over NaN.
  LOCKSTEP_INLINE void range(int slot, const V& x) const noexcept {
    const V seen = live_or(x, std::numeric_limits<float>::quiet_NaN());
    totals.low[slot] = min(seen, totals.low[slot]);
    totals.high[slot] = max(seen, totals.high[slot]);
  }

  LOCKSTEP_INLINE V live_or(const V& x, float otherwise) const noexcept {
    if constexpr (AllLive) return x;
    return select(V::lanes_of(live_bits), x, otherwise);
  }

  const dense_row& row;
  lane_totals<V, Formula>& totals;
  std::int64_t at;
  unsigned live_bits;
};

/// Unless `Masked`, the whole span is live and the row has no mask bits.
template <bool Masked>
struct map_kernel {
  /// A lane adds at most 64 floats before its sum moves to a double.
  static constexpr std::int64_t block = 64 * lane_count;

  static LOCKSTEP_INLINE unsigned live_bits(const dense_row& row, std::int64_t at) noexcept {
    if constexpr (!Masked) return first_lanes(row.span.length - at);
    return row.mask_bits[at >> 6] >> (at & 63) & 0xffffU;
  }

  static LOCKSTEP_INLINE std::int64_t end_of_live_groups(const dense_row& row, std::int64_t at,
                                                         std::int64_t end) noexcept {
    if (!Masked || row.span.live == row.span.length) return end & -lane_count;
    while (at < end && live_bits(row, at) == 0xffff) at += lane_count;
    return at;
  }

  template <class V, class Formula>
  static LOCKSTEP_INLINE row_totals<Formula> run(const dense_row row, const Formula formula) {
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
        for (const std::int64_t stop = end_of_live_groups(row, at, end); at < stop;
             at += lane_count)
          formula(cpu_token<V, Formula, true>{row, lanes, at, 0xffff});
        if (at >= end) break;
        formula(cpu_token<V, Formula, false>{row, lanes, at, live_bits(row, at)});
        at += lane_count;
      }
      unrolled<Formula::sums>([&](int i) LOCKSTEP_INLINE_LAMBDA {
        totals.sum[i] += static_cast<double>(fold_lanes<across::sum>(lanes.sum[i]));
      });
      unrolled<Formula::counts>([&](int i) LOCKSTEP_INLINE_LAMBDA {
        totals.count[i] += static_cast<std::uint16_t>(lanes.counts >> 16 * i);
      });
      lanes.counts = 0;
    }
    unrolled<Formula::ranges>([&](int i) LOCKSTEP_INLINE_LAMBDA {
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

/// One worker's current row. Operands that are dense floats are used in place; others pass through
/// buffers of one row each.
template <class = void>
class cpu_row {
 public:
  static constexpr int spare_buffers = 3;

  static std::int64_t bytes_needed(const context& call, const row_job& job) {
    return checked_multiply(call, buffer_length(job),
                            (buffer_count + 1) * std::int64_t{sizeof(float)});
  }

  cpu_row(simd_level level, const row_job& job, live_span* memo, float* memory) noexcept
      : level_(level), job_(job), memo_(memo), memory_(memory), buffer_length_(buffer_length(job)) {
    dense_.mask_bits = reinterpret_cast<std::uint64_t*>(buffer(buffer_count));
  }

  [[nodiscard]] const row_span& place() const noexcept { return place_; }
  [[nodiscard]] const live_span& span() const noexcept { return dense_.span; }
  [[nodiscard]] std::int64_t live() const noexcept { return dense_.span.live; }
  [[nodiscard]] static constexpr bool is_leader() noexcept { return true; }
  [[nodiscard]] float input(int slot, std::int64_t at) const noexcept {
    return dense_.inputs[slot][at];
  }

  template <class Formula>
  row_totals<Formula> map(const Formula& formula) const noexcept {
    return run_kernel<map_kernel<true>>(level_, dense_, formula);
  }

  /// Adds to an output that a map has written, at a column of the whole row. It may be a masked
  /// one.
  void add_to_output(int slot, std::int64_t column, float addend) noexcept {
    late_ = {job_.outputs[slot].at<float>(place_, column), addend};
  }

  // For programs with a kernel of their own, such as scans.
  [[nodiscard]] simd_level level() const noexcept { return level_; }
  [[nodiscard]] const dense_row& dense() const noexcept { return dense_; }
  [[nodiscard]] float* spare(int slot) const noexcept { return buffer(buffer_count - 1 - slot); }

  void open(std::int64_t index) noexcept {
    place_ = job_.rows[index];
    dense_.span = read_mask(level_, job_, place_, memo_, dense_.mask_bits);
    if (job_.spans == span_memo::keep) memo_[index] = dense_.span;
    if (live() == 0) return;
    for (int slot = 0; slot < row_job::most_inputs; ++slot) {
      const token_array& input = job_.inputs[slot];
      if (!input.present) continue;
      dense_.inputs[slot] = is_dense(input) ? input.at<float>(place_, span().first) : buffer(slot);
      if (is_dense(input)) continue;
      if (input.token_step == 0) {
        run_kernel<fill_kernel>(level_, buffer(slot), span().length, input.real_at(place_, 0));
      } else {
        copy_run(level_, run_of(buffer(slot)), run_from(input, span().first), span().length);
      }
    }
    for (int slot = 0; slot < row_job::most_outputs; ++slot) {
      const token_array& output = job_.outputs[slot];
      dense_.outputs[slot] = is_dense(output) ? output.at<float>(place_, span().first)
                                              : buffer(row_job::most_inputs + slot);
    }
  }

  void close() noexcept {
    const std::int64_t end = span().first + span().length;
    for (int slot = 0; slot < row_job::most_outputs; ++slot) {
      const token_array& output = job_.outputs[slot];
      if (!output.present) continue;
      if (live() > 0 && !is_dense(output)) {
        copy_run(level_, run_from(output, span().first), run_of(dense_.outputs[slot]),
                 span().length);
      }
      if (span().first > 0) zero_run(level_, run_from(output, 0), span().first);
      if (end < place_.length) zero_run(level_, run_from(output, end), place_.length - end);
    }
    if (late_.target != nullptr) *std::exchange(late_.target, nullptr) += late_.addend;
  }

 private:
  static constexpr int buffer_count = row_job::most_inputs + row_job::most_outputs + spare_buffers;

  struct late_addition {
    float* target = nullptr;
    float addend = 0;
  };

  // The extra line keeps rows of 1024 floats from landing on the same cache sets.
  static std::int64_t buffer_length(const row_job& job) noexcept {
    return (job.rows.longest / lane_count + 2) * lane_count;
  }
  static bool is_dense(const token_array& array) noexcept {
    return array.type == dtype::f32 && array.token_step == sizeof(float);
  }
  [[nodiscard]] float* buffer(int slot) const noexcept { return memory_ + slot * buffer_length_; }
  [[nodiscard]] element_run run_from(const token_array& array, std::int64_t column) const noexcept {
    const std::int64_t stride = is_dense(array) ? 1 : array.token_step / size_of(array.type);
    return {array.at(place_, column), array.type, stride};
  }

  simd_level level_;
  const row_job& job_;
  live_span* memo_;
  float* memory_;
  std::int64_t buffer_length_;
  row_span place_ = {};
  dense_row dense_;
  late_addition late_;
};

/// Runs `program` on every row that has a live token, and adds what it gathers to `target`.
template <class Program>
void for_each_row(const context& call, cpu_engine& engine, const row_job& job,
                  const Program& program, tally_target target = {}) {
  using tally = typename Program::tally;
  if (job.rows.tokens == 0) return;
  constexpr std::int64_t tally_bytes = ceil_div(sizeof(tally), cache_line) * cache_line;
  const double nanoseconds =
      0.6 * static_cast<double>(job.rows.tokens) + 100.0 * static_cast<double>(job.rows.count);
  const int workers = engine.workers_for(job.rows.count, nanoseconds);
  const worker_blocks blocks(call, engine.scratch, workers,
                             checked_add(call, tally_bytes, cpu_row<>::bytes_needed(call, job)));
  auto* const memo = job.spans == span_memo::none
                         ? nullptr
                         : engine.staging.reserve<live_span>(call, job.rows.count);
  for (int worker = 0; worker < workers; ++worker) new (blocks.of(worker)) tally{};
  const auto run_rows = [&](std::int64_t begin, std::int64_t end, int worker) {
    cpu_row<> row(engine.level(), job, memo,
                  reinterpret_cast<float*>(blocks.of(worker) + tally_bytes));
    for (std::int64_t index = begin; index < end; ++index) {
      row.open(index);
      if constexpr (compiling_for_host) {
        if (row.live() > 0) program(row, *blocks.of<tally>(worker));
      }
      row.close();
    }
  };
  engine.parallel_for(job.rows.count, workers, run_rows);
  for (int worker = 0; worker < workers; ++worker) {
    merge_tally(target, blocks.of(worker), sizeof(tally::sums));
  }
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
