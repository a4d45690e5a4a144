// Row programs (skeletons/rows.hpp) on the CPU.
#pragma once

#include <cstdint>
#include <new>

#include "lockstep/core/detail/accumulator.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/exec/detail/cpu/map.hpp"
#include "lockstep/exec/detail/cpu/row_batch.hpp"
#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

struct map_row_kernel {
  template <class V, class Batch, class Formula>
  static LOCKSTEP_INLINE row_totals<Formula> run(const Batch& batch, const masked_row& row,
                                                 const Formula& formula) {
    return map_kernel<true>::run<V>(batch.dense(row), formula);
  }
};

/// One row of a batch, as a row program sees it.
LOCKSTEP_LAZY
class cpu_row {
 public:
  cpu_row(const row_batch<>& batch, const masked_row& row) noexcept : batch_(batch), row_(row) {}

  [[nodiscard]] const row_span& place() const noexcept { return row_.place; }
  [[nodiscard]] const live_span& span() const noexcept { return row_.span; }
  [[nodiscard]] std::int64_t live() const noexcept { return row_.span.live; }
  [[nodiscard]] const row_pieces& pieces() const noexcept { return batch_.params().pieces; }
  [[nodiscard]] static constexpr bool is_leader() noexcept { return true; }
  [[nodiscard]] float input(int slot, std::int64_t at) const noexcept {
    return batch_.span_of(slot, row_)[at];
  }

  template <class Formula>
  row_totals<Formula> map(const Formula& formula) const noexcept {
    return run_kernel<map_row_kernel>(level(), batch_, row_, formula);
  }

  /// Adds to an output after the maps have written it. `column` counts in the whole row, and may be
  /// masked.
  void add_to_output(int slot, std::int64_t column, float addend) const noexcept {
    batch_.span_of(batch_plan<>::first_output + slot, row_)[column - span().first] += addend;
  }

  // For programs with a kernel of their own, such as scans.
  [[nodiscard]] simd_level level() const noexcept { return batch_.level(); }
  [[nodiscard]] float* spare(int slot) const noexcept { return batch_.spare(slot); }
  [[nodiscard]] bool has_input(int slot) const noexcept {
    return batch_.params().inputs[slot].present;
  }
  [[nodiscard]] LOCKSTEP_INLINE dense_row dense() const noexcept { return batch_.dense(row_); }

 private:
  const row_batch<>& batch_;
  const masked_row& row_;
};

/// A row program without its type, so that the walk over rows is compiled once.
struct any_row_program {
  const void* program;
  void (*start)(std::byte* accumulator) noexcept;
  void (*run)(const void* program, const row_batch<>& batch, std::byte* accumulator) noexcept;
  std::int64_t accumulator_bytes;
  std::size_t sum_bytes;
  bool maps_may_stream;
};

LOCKSTEP_LAZY
void walk_rows(const call_info& call, cpu_engine& engine, const row_params& params,
               const any_row_program& each, const accumulator_target& target) {
  if (params.rows.tokens == 0) return;
  const batch_plan<> plan(params);
  const std::int64_t accumulator_bytes = ceil_div(each.accumulator_bytes, cache_line) * cache_line;
  const double nanoseconds = 0.6 * static_cast<double>(params.rows.tokens) +
                             100.0 * static_cast<double>(params.rows.count);
  const int workers = engine.workers_for(params.rows.count, nanoseconds);
  const worker_buffers blocks(
      call, engine.workspace, workers,
      checked_add(call, accumulator_bytes, row_batch<>::bytes_needed(call, plan)));
  for (int worker = 0; worker < workers; ++worker) each.start(blocks.of(worker));
  const auto run_rows = [&](std::int64_t begin, std::int64_t end, int worker) {
    row_batch<> batch(engine.level(), plan, each.maps_may_stream,
                      reinterpret_cast<float*>(blocks.of(worker) + accumulator_bytes));
    while (begin < end) {
      begin += batch.open(begin, end);
      each.run(each.program, batch, blocks.of(worker));
      batch.close();
    }
    if (plan.streams) finish_streaming();
  };
  engine.parallel_for(params.rows.count, workers, run_rows);
  for (int worker = 0; worker < workers; ++worker)
    merge_accumulator(target, blocks.of(worker), each.sum_bytes);
}

/// An object for each row of a batch, to be made in place. Clearing or copying them would show in
/// the time of short rows.
template <class T>
union row_slots {
  row_slots() noexcept {}  // NOLINT(modernize-use-equals-default): that would be deleted.
  T at[batch_plan<>::most_rows];
};

/// Runs each row's own formula, with no other work between one row and the next.
struct map_batch_kernel {
  template <class V, class Batch, class Formula>
  static LOCKSTEP_INLINE void run(const Batch& batch, const row_slots<Formula>& formulas,
                                  row_totals<Formula>* totals) {
    const Formula* formula = formulas.at;
    for (const masked_row& row : batch) {
      if (row.span.live == 0) continue;
      const dense_row dense = batch.dense(row);
      new (totals++) row_totals<Formula>(map_kernel<true>::run<V>(dense, *formula));
      if (dense.streams) stream_padding<V>(dense, row.place.length, *formula);
      ++formula;
    }
  }
};

/// Runs `program` on the rows of a batch that have a live token.
template <class Program, class Batch>
LOCKSTEP_INLINE void run_batch(const Program& program, const Batch& batch,
                               typename Program::accumulator& sums) noexcept {
  for (const masked_row& each : batch) {
    batch.start(each);
    cpu_row<> row(batch, each);
    if (row.live() > 0) program(row, sums);
  }
}

/// The same for a program in steps, each of which runs on all rows before the next.
template <class Program, class Batch>
  requires requires(const Program& program, const cpu_row<>& row) { program.formula_for(row); }
LOCKSTEP_INLINE void run_batch(const Program& program, const Batch& batch,
                               typename Program::accumulator& sums) noexcept {
  using formula = decltype(program.formula_for(cpu_row<>(batch, *batch.begin())));
  row_slots<formula> formulas;
  row_slots<row_totals<formula>> totals;
  int live_rows = 0;
  for (const masked_row& each : batch) {
    const cpu_row<> row(batch, each);
    batch.start(each, /*caller_pads=*/row.live() > 0);
    if (row.live() > 0) new (formulas.at + live_rows++) formula(program.formula_for(row));
  }
  run_kernel<map_batch_kernel>(batch.level(), batch, formulas, &totals.at[0]);
  int done = 0;
  for (const masked_row& each : batch) {
    if (each.span.live == 0) continue;
    program.finish(cpu_row<>(batch, each), formulas.at[done], totals.at[done], sums);
    ++done;
  }
}

/// Runs `program` on every row that has a live token, and adds what it gathers to `target`.
template <class Program>
void for_each_row(const call_info& call, cpu_engine& engine, const row_params& params,
                  const Program& program, accumulator_target target = {}) {
  using accumulator = typename Program::accumulator;
  const auto start = [](std::byte* sums) noexcept { new (sums) accumulator{}; };
  const auto run = [](const void* erased, const row_batch<>& batch, std::byte* sums) noexcept {
    if constexpr (compiling_for_host)
      run_batch(*static_cast<const Program*>(erased), batch, *reinterpret_cast<accumulator*>(sums));
  };
  walk_rows(call, engine, params,
            {&program, start, run, sizeof(accumulator), sizeof(accumulator::sums),
             streams_from_maps<Program>},
            target);
}

/// Room for `row_params::spans_to_save`, or null where that would not be used.
template <class Engine>
live_span* take_spans(workspace_scope& scope, const Engine& /*engine*/, const row_layout& rows) {
  return scope.take<live_span>(on_cpu<Engine> && rows.tokens > 0 ? rows.count : 0);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
