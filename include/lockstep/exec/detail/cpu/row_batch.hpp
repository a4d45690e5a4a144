// A few consecutive rows, with their masks read and their operands as dense floats. Preparing them
// together takes far less time for each row than preparing each alone.
#pragma once

#include <cstdint>
#include <cstring>

#include "lockstep/exec/detail/cpu/batch_plan.hpp"
#include "lockstep/exec/detail/cpu/map.hpp"
#include "lockstep/exec/detail/cpu/mask.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// One worker's current batch. Operands that are dense floats are used in place; others pass
/// through buffers that have the layout of the batch's rows. So do outputs that are to be streamed,
/// unless the maps can do that themselves.
LOCKSTEP_LAZY
class row_batch {
  using plan = batch_plan<>;

 public:
  static constexpr int spare_buffers = 3;

  static std::int64_t bytes_needed(const call_info& call, const plan& how) {
    return checked_add(
        call, checked_multiply(call, how.buffer_length, buffer_count * std::int64_t{sizeof(float)}),
        how.batch * words_in_row(how) * std::int64_t{sizeof(std::uint64_t)});
  }

  row_batch(simd_level level, const plan& how, bool maps_may_stream, float* memory) noexcept
      : plan_(how), memory_(memory), level_(level), maps_may_stream_(maps_may_stream) {
    auto* const words = reinterpret_cast<std::uint64_t*>(buffer(buffer_count));
    for (std::int64_t i = 0; i < how.batch; ++i) rows_[i].words = words + i * words_in_row(how);
    for (int slot = 0; slot < plan::slot_count; ++slot) floats_[slot] = {buffer(slot), 0};
  }

  /// Prepares as many rows as fit, from `first` to before `last`, and returns how many.
  std::int64_t open(std::int64_t first, std::int64_t last) noexcept {
    count_ = lesser(plan_.batch, last - first);
    origin_ = params().rows[first];
    for (std::int64_t i = 0; i < count_; ++i)
      rows_[i].place = params().pieces.piece_of(params().rows[first + i]);
    read_masks(level_, params(), rows_, count_, plan_.mask_lookahead);
    if (live_span* const saved = params().spans_to_save; saved != nullptr) {
      for (std::int64_t i = 0; i < count_; ++i) saved[first + i] = rows_[i].span;
    }
    maps_stream_ = plan_.streams && maps_may_stream_ && is_on_lines();
    buffered_ = plan_.converted | (plan_.streams && !maps_stream_ ? dense_outputs() : 0);
    for_each_slot(plan_.dense & ~buffered_, [&](int slot) {
      const token_array& array = plan_.operand(slot);
      floats_[slot] = {array.at<float>(origin_, 0), array.row_step / std::int64_t{sizeof(float)}};
      if (slot >= plan::first_output && !maps_stream_) zero_padding(slot);
    });
    for_each_slot(buffered_, [&](int slot) { fill_buffer(slot); });
    return count_;
  }

  /// Call it on each row, live or not, before its program. The row's outputs are then 0 outside its
  /// live span. If the row streams and `caller_pads`, those zeros are left to `stream_padding`.
  LOCKSTEP_INLINE void start(const masked_row& row, bool caller_pads = false) const noexcept {
    if (plan_.prefetched != 0) prefetch_after(row.place);
    if (maps_stream_ && !caller_pads) run_kernel<padding_kernel>(level_, *this, row);
  }

  /// Copies the buffered outputs back.
  void close() const noexcept {
    for_each_slot(buffered_ & plan::outputs, [&](int slot) {
      if (plan_.streams) {
        return copy_run(level_, run_from(slot, origin_, 0), run_of(buffer(slot)), tokens(),
                        stores::streaming);
      }
      for (const masked_row& row : *this) {
        copy_run(level_, run_from(slot, row.place, 0), run_of(floats_of(slot, row.place)),
                 row.place.length);
      }
    });
  }

  [[nodiscard]] const masked_row* begin() const noexcept { return rows_; }
  [[nodiscard]] const masked_row* end() const noexcept { return rows_ + count_; }
  [[nodiscard]] simd_level level() const noexcept { return level_; }
  [[nodiscard]] const row_params& params() const noexcept { return plan_.params; }
  /// Room for one row.
  [[nodiscard]] float* spare(int slot) const noexcept { return buffer(plan::slot_count + slot); }

  /// An absent operand is a buffer. Inlined into a kernel, this costs nothing for the slots that
  /// are not used.
  [[nodiscard]] LOCKSTEP_INLINE dense_row dense(const masked_row& row) const noexcept {
    const auto at = [&](int slot) LOCKSTEP_INLINE_LAMBDA { return span_of(slot, row); };
    const auto& ahead = plan_.lookahead;
    static_assert(plan::first_output == 6 && plan::slot_count == 10);
    return {row.span,
            row.words,
            {at(0), at(1), at(2), at(3), at(4), at(5)},
            {at(6), at(7), at(8), at(9)},
            {ahead[0], ahead[1], ahead[2], ahead[3], ahead[4], ahead[5]},
            maps_stream_};
  }

  /// The first live token of an operand.
  [[nodiscard]] LOCKSTEP_INLINE float* span_of(int slot, const masked_row& row) const noexcept {
    return floats_of(slot, row.place) + row.span.first;
  }

 private:
  static constexpr int buffer_count = plan::slot_count + spare_buffers;

  struct float_rows {
    float* first;
    std::int64_t row_step;  ///< In floats.
  };

  /// Streams zeros to the cache lines of a row that its maps will not write.
  struct padding_kernel {
    template <class V>
    static LOCKSTEP_INLINE void run(const row_batch& batch, const masked_row& row) {
      const std::int64_t first = row.span.first;
      const std::int64_t stop = first + ((row.span.length + lane_count - 1) & -lane_count);
      const std::int64_t length = row.place.length;
      for_each_slot(batch.dense_outputs(), [&](int slot) LOCKSTEP_INLINE_LAMBDA {
        float* const to = batch.floats_of(slot, row.place);
        for (std::int64_t at = 0; at < first; at += lane_count) V(0.0F).stream(to + at);
        for (std::int64_t at = stop; at < length; at += lane_count) V(0.0F).stream(to + at);
      });
    }
  };

  static std::int64_t words_in_row(const plan& how) noexcept {
    return how.params.rows.longest / 64 + 2;
  }
  [[nodiscard]] unsigned dense_outputs() const noexcept { return plan_.dense & plan::outputs; }
  [[nodiscard]] float* buffer(int slot) const noexcept {
    return memory_ + slot * plan_.buffer_length;
  }
  [[nodiscard]] std::int64_t buffer_step() const noexcept {
    return params().rows.offsets == nullptr ? params().rows.longest : 0;
  }
  [[nodiscard]] LOCKSTEP_INLINE float* floats_of(int slot, const row_span& row) const noexcept {
    const float_rows& rows = floats_[slot];
    return rows.first + ((row.index - origin_.index) * rows.row_step + (row.start - origin_.start));
  }
  [[nodiscard]] element_run run_from(int slot, const row_span& row,
                                     std::int64_t column) const noexcept {
    const token_array& array = plan_.operand(slot);
    return {array.at(row, column), array.type, array.token_step / size_of(array.type)};
  }
  /// From the start of the batch to the end of its last row.
  [[nodiscard]] std::int64_t tokens() const noexcept {
    const row_span& last = rows_[count_ - 1].place;
    return (count_ - 1) * buffer_step() + last.start + last.length - origin_.start;
  }

  /// Whether every row, and its live span, starts on a cache line of each output.
  [[nodiscard]] bool is_on_lines() const noexcept {
    std::uintptr_t bytes = 0;
    for_each_slot(dense_outputs(), [&](int slot) {
      bytes |= reinterpret_cast<std::uintptr_t>(plan_.operand(slot).at(origin_, 0));
    });
    for (const masked_row& row : *this)
      bytes |= to_size(row.place.length | row.span.first) * sizeof(float);
    return bytes % cache_line == 0;
  }

  /// Prefetches as much as this row has, the lookahead later. In a long row, the hardware goes on.
  [[gnu::noinline]] void prefetch_after(const row_span& row) const noexcept {
    const auto count = lesser<std::int64_t>(row.length, 1024);
    for_each_slot(plan_.prefetched, [&](int slot) {
      const token_array& array = plan_.operand(slot);
      prefetch_all(array.at(row, row.length - count), plan_.lookahead[slot],
                   count * array.token_step);
    });
  }

  /// With the live spans of an input, or with zeros for an output.
  [[gnu::noinline]] void fill_buffer(int slot) noexcept {
    floats_[slot] = {buffer(slot), buffer_step()};
    if (slot >= plan::first_output)
      return run_kernel<fill_kernel>(level_, buffer(slot), tokens(), 0.0F);
    const token_array& input = plan_.operand(slot);
    for (const masked_row& row : *this) {
      if (row.span.live == 0) continue;
      float* const to = span_of(slot, row);
      if (input.token_step == 0) {
        run_kernel<fill_kernel>(level_, to, row.span.length, input.real_at(row.place, 0));
      } else {
        copy_run(level_, run_of(to), run_from(slot, row.place, row.span.first), row.span.length);
      }
    }
  }

  void zero_padding(int slot) const noexcept {
    for (const masked_row& row : *this) {
      float* const to = floats_of(slot, row.place);
      const std::int64_t stop = row.span.first + row.span.length;
      if (row.span.first > 0) std::memset(to, 0, to_size(row.span.first) * sizeof(float));
      if (stop < row.place.length)
        std::memset(to + stop, 0, to_size(row.place.length - stop) * sizeof(float));
    }
  }

  const plan& plan_;
  float* memory_;
  simd_level level_;
  bool maps_may_stream_;
  bool maps_stream_ = false;
  unsigned buffered_ = 0;  ///< A set of slots.
  std::int64_t count_ = 0;
  row_span origin_ = {};  ///< The whole of the first row.
  float_rows floats_[plan::slot_count];
  masked_row rows_[plan::most_rows];
};

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
