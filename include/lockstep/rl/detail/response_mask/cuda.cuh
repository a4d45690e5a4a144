// The response mask of multi-turn rows on CUDA: a block for each row.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cuda/rows.cuh"
#include "lockstep/rl/detail/response_mask/formula.hpp"

namespace lockstep::detail {

/// The greatest `value_at(column)` for the columns from `begin` to before `end`, or else 0.
template <class Value>
LOCKSTEP_DEVICE std::int64_t greatest_in(std::int64_t begin, std::int64_t end,
                                         const Value& value_at) {
  std::int64_t own = 0;
  for (std::int64_t column = begin + threadIdx.x; column < end; column += row_threads)
    own = greater(own, value_at(column));
  return reduce_over_row(own, [](std::int64_t a, std::int64_t b) { return greater(a, b); });
}

template <class Engine>
__global__ __launch_bounds__(row_threads, blocks_per_sm::row_kernel) void turns_kernel(
    const row_layout rows, const __grid_constant__ response_params params,
    const offsets_checker offsets) {
  offsets.check(rows);
  const row_span row = rows[blockIdx.x];
  const auto wrote = [&](std::int64_t column) {
    return params.generated.is_live(row, column) && params.attention.is_live(row, column);
  };
  last_turn turn;
  turn.end = greatest_in(0, row.length, [&](std::int64_t at) { return wrote(at) ? at + 1 : 0; });
  turn.attended =
      greatest_in(turn.end, params.attention.present ? row.length : 0,
                  [&](std::int64_t at) { return params.attention.is_live(row, at) ? at + 1 : 0; });
  const std::int64_t begin =
      greatest_in(0, turn.end, [&](std::int64_t at) { return wrote(at) ? 0 : at + 1; });
  turn.end_token = turn.end - greatest_in(begin, turn.end, [&](std::int64_t at) {
                     return params.counts(row, at) ? turn.end - at : 0;
                   });
  for (std::int64_t column = threadIdx.x; column < row.length; column += row_threads)
    params.mask.set_integer(row, column, column < turn.kept() && wrote(column) ? 1 : 0);
  if (threadIdx.x == 0) params.finish(row, turn);
}

template <on_cuda Engine>
void mark_turns(const call_info& call, Engine& engine, const row_layout& rows,
                const response_params& params) {
  engine.launch(call, turns_kernel<Engine>, rows.count, row_threads, rows, params,
                offsets_checker(call, engine, rows));
  engine.conclude(call);
}

}  // namespace lockstep::detail
