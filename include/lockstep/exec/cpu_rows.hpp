// Row programs (row_job.hpp) on the CPU.
#pragma once

#include <cstdint>
#include <new>
#include <utility>

#include "lockstep/core/tally.hpp"
#include "lockstep/exec/cpu_copy.hpp"
#include "lockstep/exec/cpu_engine.hpp"
#include "lockstep/exec/cpu_map.hpp"
#include "lockstep/exec/cpu_mask.hpp"
#include "lockstep/exec/row_job.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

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
    for (int slot = 0; slot < row_job::most_inputs; ++slot) {
      if (job.inputs[slot].present) input_slots_ = slot + 1;
    }
    for (int slot = 0; slot < row_job::most_outputs; ++slot) {
      dense_.outputs[slot] = buffer(row_job::most_inputs + slot);
      if (job.outputs[slot].present) output_slots_ = slot + 1;
    }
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

  /// Starts fetching a later row's dense operands.
  void fetch(std::int64_t index) const noexcept {
    const row_span later = job_.rows[index];
    const auto fetch_from = [&](const token_array& array) {
      if (array.present && array.token_step == size_of(array.type))
        prefetch_all(array.at(later, 0),
                     lesser<std::int64_t>(later.length * array.token_step, 4096));
    };
    fetch_from(job_.mask);
    for (int slot = 0; slot < input_slots_; ++slot) fetch_from(job_.inputs[slot]);
    for (int slot = 0; slot < output_slots_; ++slot) fetch_from(job_.outputs[slot]);
  }

  void open(std::int64_t index) noexcept {
    place_ = job_.rows[index];
    dense_.span = read_mask(level_, job_, place_, memo_, dense_.mask_bits);
    if (job_.spans == span_memo::keep) memo_[index] = dense_.span;
    if (live() == 0) return;
    for (int slot = 0; slot < input_slots_; ++slot) {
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
    for (int slot = 0; slot < output_slots_; ++slot) {
      const token_array& output = job_.outputs[slot];
      if (is_dense(output)) dense_.outputs[slot] = output.at<float>(place_, span().first);
    }
  }

  void close() noexcept {
    const std::int64_t end = span().first + span().length;
    for (int slot = 0; slot < output_slots_; ++slot) {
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
  int input_slots_ = 0;  ///< Past these two, all are absent.
  int output_slots_ = 0;
  row_span place_ = {};
  dense_row dense_;
  late_addition late_;
};

/// A row program without its type, so that the walk over rows is compiled once.
struct any_row_program {
  const void* program;
  void (*start)(std::byte* tally) noexcept;
  void (*run)(const void* program, cpu_row<>& row, std::byte* tally) noexcept;
  std::int64_t tally_bytes;
  std::size_t sum_bytes;
};

template <class = void>
void walk_rows(const context& call, cpu_engine& engine, const row_job& job,
               const any_row_program& each, const tally_target& target) {
  if (job.rows.tokens == 0) return;
  const std::int64_t tally_bytes = ceil_div(each.tally_bytes, cache_line) * cache_line;
  const double nanoseconds =
      0.6 * static_cast<double>(job.rows.tokens) + 100.0 * static_cast<double>(job.rows.count);
  const int workers = engine.workers_for(job.rows.count, nanoseconds);
  const worker_blocks blocks(call, engine.scratch, workers,
                             checked_add(call, tally_bytes, cpu_row<>::bytes_needed(call, job)));
  auto* const memo = job.spans == span_memo::none
                         ? nullptr
                         : engine.staging.reserve<live_span>(call, job.rows.count);
  for (int worker = 0; worker < workers; ++worker) each.start(blocks.of(worker));
  // Past the caches, a short row ends before the processor's own prefetcher has caught on.
  const bool fetches = job.rows.tokens >= 1 << 20 && job.rows.tokens / job.rows.count <= 512;
  const auto run_rows = [&](std::int64_t begin, std::int64_t end, int worker) {
    cpu_row<> row(engine.level(), job, memo,
                  reinterpret_cast<float*>(blocks.of(worker) + tally_bytes));
    for (std::int64_t index = begin; index < end; ++index) {
      if (fetches && index + 4 < end) row.fetch(index + 4);
      row.open(index);
      if (row.live() > 0) each.run(each.program, row, blocks.of(worker));
      row.close();
    }
  };
  engine.parallel_for(job.rows.count, workers, run_rows);
  for (int worker = 0; worker < workers; ++worker)
    merge_tally(target, blocks.of(worker), each.sum_bytes);
}

/// Runs `program` on every row that has a live token, and adds what it gathers to `target`.
template <class Program>
void for_each_row(const context& call, cpu_engine& engine, const row_job& job,
                  const Program& program, tally_target target = {}) {
  using tally = typename Program::tally;
  const auto start = [](std::byte* sums) noexcept { new (sums) tally{}; };
  const auto run = [](const void* erased, cpu_row<>& row, std::byte* sums) noexcept {
    if constexpr (compiling_for_host)
      (*static_cast<const Program*>(erased))(row, *reinterpret_cast<tally*>(sums));
  };
  walk_rows(call, engine, job, {&program, start, run, sizeof(tally), sizeof(tally::sums)}, target);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
