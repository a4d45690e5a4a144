// Row programs (skeletons/rows.hpp) on the CPU.
#pragma once

#include <cstdint>
#include <new>
#include <utility>

#include "lockstep/core/detail/accumulator.hpp"
#include "lockstep/exec/detail/cpu/copy.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/exec/detail/cpu/map.hpp"
#include "lockstep/exec/detail/cpu/mask.hpp"
#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// One worker's current row. Operands that are dense floats are used in place; others pass through
/// buffers of one row each.
LOCKSTEP_LAZY
class cpu_row {
 public:
  static constexpr int spare_buffers = 3;

  static std::int64_t bytes_needed(const call_info& call, const row_params& params) {
    return checked_multiply(call, buffer_length(params),
                            (buffer_count + 1) * std::int64_t{sizeof(float)});
  }

  cpu_row(simd_level level, const row_params& params, float* memory) noexcept
      : level_(level), params_(params), memory_(memory), buffer_length_(buffer_length(params)) {
    dense_.mask_bits = reinterpret_cast<std::uint64_t*>(buffer(buffer_count));
    for (int slot = 0; slot < row_params::max_inputs; ++slot) {
      if (params.inputs[slot].present) input_slots_ = slot + 1;
    }
    for (int slot = 0; slot < row_params::max_outputs; ++slot) {
      dense_.outputs[slot] = buffer(row_params::max_inputs + slot);
      if (params.outputs[slot].present) output_slots_ = slot + 1;
    }
  }

  [[nodiscard]] const row_span& place() const noexcept { return place_; }
  [[nodiscard]] const live_span& span() const noexcept { return dense_.span; }
  [[nodiscard]] std::int64_t live() const noexcept { return dense_.span.live; }
  [[nodiscard]] const row_pieces& pieces() const noexcept { return params_.pieces; }
  [[nodiscard]] static constexpr bool is_leader() noexcept { return true; }
  [[nodiscard]] float input(int slot, std::int64_t at) const noexcept {
    return dense_.inputs[slot][at];
  }

  template <class Formula>
  row_totals<Formula> map(const Formula& formula) const noexcept {
    return run_kernel<map_kernel<true>>(level_, dense_, formula);
  }

  /// Adds to an output after the maps have written it. `column` counts in the whole row, and may be
  /// masked.
  void add_to_output(int slot, std::int64_t column, float addend) noexcept {
    deferred_ = {params_.outputs[slot].at<float>(place_, column), addend};
  }

  // For programs with a kernel of their own, such as scans.
  [[nodiscard]] simd_level level() const noexcept { return level_; }
  [[nodiscard]] const dense_row& dense() const noexcept { return dense_; }
  [[nodiscard]] float* spare(int slot) const noexcept { return buffer(buffer_count - 1 - slot); }

  /// Starts fetching a later row's dense operands.
  void prefetch_row(std::int64_t index) const noexcept {
    const row_span later = params_.pieces.piece_of(params_.rows[index]);
    const auto prefetch_operand = [&](const token_array& array) {
      if (array.present && array.token_step == size_of(array.type))
        prefetch_all(array.at(later, 0),
                     lesser<std::int64_t>(later.length * array.token_step, 4096));
    };
    prefetch_operand(params_.mask);
    for (int slot = 0; slot < input_slots_; ++slot) prefetch_operand(params_.inputs[slot]);
    for (int slot = 0; slot < output_slots_; ++slot) prefetch_operand(params_.outputs[slot]);
  }

  /// Reads the mask of a row, and makes its operands dense floats.
  void open(std::int64_t index) noexcept {
    place_ = params_.pieces.piece_of(params_.rows[index]);
    dense_.span = read_mask(level_, params_, place_, dense_.mask_bits);
    if (params_.spans_to_save != nullptr) params_.spans_to_save[index] = dense_.span;
    if (live() == 0) return;
    for (int slot = 0; slot < input_slots_; ++slot) {
      const token_array& input = params_.inputs[slot];
      if (!input.present) continue;
      dense_.inputs[slot] = is_dense(input) ? input.at<float>(place_, span().first) : buffer(slot);
      if (is_dense(input)) continue;
      if (input.token_step == 0) {
        run_kernel<fill_kernel>(level_, buffer(slot), span().length, input.real_at(place_, 0));
      } else {
        copy_run(level_, run_of(buffer(slot)), run_from(input, span().first), span().length);
      }
    }
    for (int slot = 0; slot < output_slots_; ++slot) {
      const token_array& output = params_.outputs[slot];
      if (is_dense(output)) dense_.outputs[slot] = output.at<float>(place_, span().first);
    }
  }

  /// Copies buffered outputs back, and zeroes the outputs outside the live span.
  void close() noexcept {
    const std::int64_t end = span().first + span().length;
    for (int slot = 0; slot < output_slots_; ++slot) {
      const token_array& output = params_.outputs[slot];
      if (!output.present) continue;
      if (live() > 0 && !is_dense(output)) {
        copy_run(level_, run_from(output, span().first), run_of(dense_.outputs[slot]),
                 span().length);
      }
      if (span().first > 0) zero_run(level_, run_from(output, 0), span().first);
      if (end < place_.length) zero_run(level_, run_from(output, end), place_.length - end);
    }
    if (deferred_.target != nullptr) *std::exchange(deferred_.target, nullptr) += deferred_.addend;
  }

 private:
  static constexpr int buffer_count =
      row_params::max_inputs + row_params::max_outputs + spare_buffers;

  struct deferred_addition {
    float* target = nullptr;
    float addend = 0;
  };

  // The extra line keeps rows of 1024 floats from landing on the same cache sets.
  static std::int64_t buffer_length(const row_params& params) noexcept {
    return (params.rows.longest / lane_count + 2) * lane_count;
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
  const row_params& params_;
  float* memory_;
  std::int64_t buffer_length_;
  int input_slots_ = 0;  ///< Past these two, all are absent.
  int output_slots_ = 0;
  row_span place_ = {};
  dense_row dense_;
  deferred_addition deferred_;
};

/// A row program without its type, so that the walk over rows is compiled once.
struct any_row_program {
  const void* program;
  void (*start)(std::byte* accumulator) noexcept;
  void (*run)(const void* program, cpu_row<>& row, std::byte* accumulator) noexcept;
  std::int64_t accumulator_bytes;
  std::size_t sum_bytes;
};

LOCKSTEP_LAZY
void walk_rows(const call_info& call, cpu_engine& engine, const row_params& params,
               const any_row_program& each, const accumulator_target& target) {
  if (params.rows.tokens == 0) return;
  const std::int64_t accumulator_bytes = ceil_div(each.accumulator_bytes, cache_line) * cache_line;
  const double nanoseconds = 0.6 * static_cast<double>(params.rows.tokens) +
                             100.0 * static_cast<double>(params.rows.count);
  const int workers = engine.workers_for(params.rows.count, nanoseconds);
  const worker_buffers blocks(
      call, engine.workspace, workers,
      checked_add(call, accumulator_bytes, cpu_row<>::bytes_needed(call, params)));
  for (int worker = 0; worker < workers; ++worker) each.start(blocks.of(worker));
  // When the data exceeds the caches, a short row ends before the hardware prefetcher has started.
  const bool prefetches =
      params.rows.tokens >= 1 << 20 && params.rows.tokens / params.rows.count <= 512;
  const auto run_rows = [&](std::int64_t begin, std::int64_t end, int worker) {
    cpu_row<> row(engine.level(), params,
                  reinterpret_cast<float*>(blocks.of(worker) + accumulator_bytes));
    for (std::int64_t index = begin; index < end; ++index) {
      if (prefetches && index + 4 < end) row.prefetch_row(index + 4);
      row.open(index);
      if (row.live() > 0) each.run(each.program, row, blocks.of(worker));
      row.close();
    }
  };
  engine.parallel_for(params.rows.count, workers, run_rows);
  for (int worker = 0; worker < workers; ++worker)
    merge_accumulator(target, blocks.of(worker), each.sum_bytes);
}

/// Runs `program` on every row that has a live token, and adds what it gathers to `target`.
template <class Program>
void for_each_row(const call_info& call, cpu_engine& engine, const row_params& params,
                  const Program& program, accumulator_target target = {}) {
  using accumulator = typename Program::accumulator;
  const auto start = [](std::byte* sums) noexcept { new (sums) accumulator{}; };
  const auto run = [](const void* erased, cpu_row<>& row, std::byte* sums) noexcept {
    if constexpr (compiling_for_host)
      (*static_cast<const Program*>(erased))(row, *reinterpret_cast<accumulator*>(sums));
  };
  walk_rows(call, engine, params,
            {&program, start, run, sizeof(accumulator), sizeof(accumulator::sums)}, target);
}

/// Room for `row_params::spans_to_save`, or null where that would not be used.
template <class Engine>
live_span* take_spans(workspace_scope& scope, const Engine& /*engine*/, const row_layout& rows) {
  return scope.take<live_span>(on_cpu<Engine> && rows.tokens > 0 ? rows.count : 0);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
