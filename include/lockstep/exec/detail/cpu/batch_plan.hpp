// How a call moves its rows through the caches. No choice here changes a result.
#pragma once

#include <bit>
#include <cstdint>

#include "lockstep/exec/detail/cpu/copy.hpp"
#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Calls `visit(slot)` for each bit that is set.
template <class Visit>
LOCKSTEP_INLINE void for_each_slot(unsigned slots, const Visit& visit) noexcept {
  for (; slots != 0; slots &= slots - 1) visit(std::countr_zero(slots));
}

/// *Slots* number the inputs, and then the outputs. A set of them has a bit for each.
LOCKSTEP_LAZY
struct batch_plan {
  static constexpr int first_output = row_params::max_inputs;
  static constexpr int slot_count = first_output + row_params::max_outputs;
  static constexpr unsigned outputs = ~0U << first_output;
  static constexpr std::int64_t most_rows = 16;

  /// There must be a token.
  explicit batch_plan(const row_params& given) noexcept
      : params(given), is_large(given.rows.tokens >= 1 << 20) {
    const row_layout& rows = params.rows;
    for (int slot = 0; slot < slot_count; ++slot) {
      const token_array& array = operand(slot);
      const bool is_dense = array.type == dtype::f32 && array.token_step == sizeof(float);
      if (array.present) (is_dense ? dense : converted) |= 1U << slot;
    }
    // Buffers and prefetched lines should stay in the first cache. Without either, a batch's masks
    // are all that it keeps there.
    const bool needs_room = is_large || converted != 0 || rows.offsets != nullptr;
    const std::int64_t tokens = is_large ? 1024 : needs_room ? 2048 : 8192;
    batch = clamp_between<std::int64_t>(tokens / rows.longest, 1, lesser(most_rows, rows.count));
    // The extra line keeps rows of 1024 floats from landing on the same cache sets.
    buffer_length = ((needs_room ? batch : 1) * rows.longest / lane_count + 2) * lane_count;
    if (rows.tokens >= 1 << 17) plan_prefetches();
  }

  [[nodiscard]] const token_array& operand(int slot) const noexcept {
    return slot < first_output ? params.inputs[slot] : params.outputs[slot - first_output];
  }

  const row_params& params;
  bool is_large;            ///< Whether the operands come from memory, and not from a cache.
  bool streams = false;     ///< Whether the outputs are written past the caches.
  unsigned dense = 0;       ///< The slots of dense floats.
  unsigned converted = 0;   ///< Those of other types and strides.
  unsigned prefetched = 0;  ///< Those that the walk prefetches, since no map does.
  std::int64_t batch;       ///< The most rows that are prepared together.
  std::int64_t buffer_length;
  std::int64_t lookahead[slot_count] = {};  ///< In bytes.
  std::int64_t mask_lookahead = 0;

 private:
  /// The hardware prefetcher loses its way at each row's padding.
  [[gnu::noinline]] void plan_prefetches() noexcept {
    if (!is_large) return for_each_slot(dense, [&](int slot) { lookahead[slot] = 4096; });
    const row_layout& rows = params.rows;
    const std::int64_t length = ceil_div(rows.tokens, rows.count);
    const auto lookahead_of = [&](const token_array& array, std::int64_t tokens) -> std::int64_t {
      if (array.token_step != size_of(array.type)) return 0;
      if (rows.offsets != nullptr || length > tokens) return tokens * array.token_step;
      return ceil_div(tokens, length) * array.row_step;
    };
    streams = should_stream();
    mask_lookahead = lookahead_of(params.mask, 1024);
    // With one input, 1024 tokens take less time than memory does to answer.
    const std::int64_t tokens = std::popcount((dense | converted) & ~outputs) > 1 ? 1024 : 2048;
    for_each_slot((dense | converted) & ~(streams ? outputs : 0), [&](int slot) {
      lookahead[slot] = lookahead_of(operand(slot), tokens);
      if (lookahead[slot] != 0) prefetched |= 1U << slot;
    });
    prefetched &= converted | outputs;
  }

  /// A batch of each output must be one run of floats. One that is also read is in the cache
  /// already, and a very long row would not stay there in a buffer.
  [[nodiscard]] bool should_stream() const noexcept {
    const row_layout& rows = params.rows;
    bool can = (converted & outputs) == 0 && params.pieces.halves == 1 && rows.longest <= 1 << 14;
    std::int64_t bytes = 0;
    for_each_slot(dense & outputs, [&](int slot) {
      const token_array& output = operand(slot);
      can = can && output.data != params.mask.data &&
            (rows.offsets != nullptr || output.row_step == rows.longest * output.token_step);
      for (int read = 0; read < first_output; ++read)
        can = can && output.data != operand(read).data;
      bytes += rows.tokens * output.token_step;
    });
    return can && stores_for(bytes) == stores::streaming;
  }
};

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
