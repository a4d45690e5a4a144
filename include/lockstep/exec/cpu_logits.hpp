// Logits programs (logits_job.hpp) on the CPU: each token belongs to one thread.
#pragma once

#include <cstdint>

#include "lockstep/exec/cpu_rows.hpp"
#include "lockstep/exec/logits_job.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Operands that are dense floats are used in place; others pass through buffers.
template <class = void>
class cpu_logits {
 public:
  static std::int64_t floats_needed(const logits_job& job) noexcept {
    return (is_buffered(job.inputs[0]) + is_buffered(job.inputs[1]) + is_buffered(job.output)) *
           job.inputs[0].inner;
  }

  cpu_logits(simd_level level, const logits_job& job, std::int64_t number, float* memory) noexcept
      : level_(level), job_(job), number_(number), address_(job.rows.address_of(number)) {
    const auto floats_for = [&](const token_array& array) {
      return is_buffered(array) ? std::exchange(memory, memory + width())
                                : array.at<float>(address_);
    };
    for (int slot = 0; slot < logits_job::most_inputs && job.inputs[slot].present; ++slot) {
      inputs_[slot] = floats_for(job.inputs[slot]);
      if (!is_buffered(job.inputs[slot])) continue;
      copy_run(level, run_of(inputs_[slot]), vector_of(job.inputs[slot], address_), width());
    }
    if (job.output.present) output_ = floats_for(job.output);
  }

  [[nodiscard]] const token_address& address() const noexcept { return address_; }
  [[nodiscard]] std::int64_t number() const noexcept { return number_; }
  [[nodiscard]] std::int64_t width() const noexcept { return job_.inputs[0].inner; }
  [[nodiscard]] static constexpr bool is_leader() noexcept { return true; }
  [[nodiscard]] float input(int slot, std::int64_t at) const noexcept { return inputs_[slot][at]; }

  template <class Formula>
  row_totals<Formula> map(const Formula& formula, std::int64_t begin,
                          std::int64_t end) const noexcept {
    dense_row part{{0, end - begin, end - begin}};
    for (int slot = 0; slot < Formula::inputs; ++slot) part.inputs[slot] = inputs_[slot] + begin;
    if (output_ != nullptr) part.outputs[0] = output_ + begin;
    return run_kernel<map_kernel<false>>(level_, part, formula);
  }
  template <class Formula>
  row_totals<Formula> map(const Formula& formula) const noexcept {
    return map(formula, 0, width());
  }

  void close() const noexcept {
    if (!is_buffered(job_.output)) return;
    copy_run(level_, vector_of(job_.output, address_), run_of(output_), width());
  }

 private:
  static bool is_buffered(const token_array& array) noexcept {
    return array.present && (array.type != dtype::f32 || array.inner_stride != 1);
  }

  simd_level level_;
  const logits_job& job_;
  std::int64_t number_;
  token_address address_;
  const float* inputs_[logits_job::most_inputs] = {};
  float* output_ = nullptr;
};

template <class Program>
void for_each_logits(const context& call, cpu_engine& engine, const logits_job& job,
                     const Program& program) {
  const std::int64_t tokens = job.rows.tokens;
  const std::int64_t width = job.inputs[0].inner;
  const int workers =
      engine.workers_for(tokens, static_cast<double>(tokens) * static_cast<double>(100 + width));
  const worker_blocks buffers(
      call, engine.scratch, workers,
      checked_multiply(call, cpu_logits<>::floats_needed(job), std::int64_t{sizeof(float)}));
  engine.parallel_for(tokens, workers, [&](std::int64_t begin, std::int64_t end, int worker) {
    for (std::int64_t number = begin; number < end; ++number) {
      const token_address token = job.rows.address_of(number);
      if (job.mask.is_live(token.row, token.column)) {
        cpu_logits<> row(engine.level(), job, number, buffers.of<float>(worker));
        if constexpr (compiling_for_host) program(row);
        row.close();
      } else {
        if (job.output.present) zero_run(engine.level(), vector_of(job.output, token), width);
        job.result.set_real(token.row, token.column, 0);
      }
    }
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
