// Logits programs (skeletons/logits.hpp) on the CPU: each token belongs to one thread.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/exec/detail/skeletons/logits.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Operands that are dense floats are used in place; others pass through buffers.
LOCKSTEP_LAZY
class cpu_logits {
 public:
  static std::int64_t floats_needed(const logits_params& params) noexcept {
    return (is_buffered(params.inputs[0]) + is_buffered(params.inputs[1]) +
            is_buffered(params.output)) *
           params.inputs[0].inner;
  }

  cpu_logits(simd_level level, const logits_params& params, std::int64_t number, std::byte* spare,
             float* memory) noexcept
      : level_(level),
        params_(params),
        number_(number),
        address_(params.rows.address_of(number)),
        spare_(spare) {
    const auto floats_for = [&](const token_array& array) {
      return is_buffered(array) ? std::exchange(memory, memory + width())
                                : array.at<float>(address_);
    };
    for (int slot = 0; slot < logits_params::max_inputs && params.inputs[slot].present; ++slot) {
      inputs_[slot] = floats_for(params.inputs[slot]);
      if (!is_buffered(params.inputs[slot])) continue;
      copy_run(level, run_of(inputs_[slot]), vector_of(params.inputs[slot], address_), width());
    }
    if (params.output.present) output_ = floats_for(params.output);
  }

  [[nodiscard]] const token_address& address() const noexcept { return address_; }
  [[nodiscard]] std::int64_t number() const noexcept { return number_; }
  [[nodiscard]] std::int64_t width() const noexcept { return params_.inputs[0].inner; }

  // For programs with a kernel of their own.
  [[nodiscard]] simd_level level() const noexcept { return level_; }
  [[nodiscard]] const float* input(int slot) const noexcept { return inputs_[slot]; }
  [[nodiscard]] std::byte* spare() const noexcept { return spare_; }

  /// The result for `begin` goes to `output[0]`.
  template <class Formula>
  row_totals<Formula> map_into(float* output, const Formula& formula, std::int64_t begin,
                               std::int64_t end) const noexcept {
    dense_row part{{0, end - begin, end - begin}};
    for (int slot = 0; slot < Formula::inputs; ++slot) part.inputs[slot] = inputs_[slot] + begin;
    part.outputs[0] = output;
    return run_kernel<map_kernel<false>>(level_, part, formula);
  }
  template <class Formula>
  row_totals<Formula> map(const Formula& formula, std::int64_t begin,
                          std::int64_t end) const noexcept {
    return map_into(output_ == nullptr ? nullptr : output_ + begin, formula, begin, end);
  }
  template <class Formula>
  row_totals<Formula> map(const Formula& formula) const noexcept {
    return map(formula, 0, width());
  }

  void close() const noexcept {
    if (!is_buffered(params_.output)) return;
    copy_run(level_, vector_of(params_.output, address_), run_of(output_), width());
  }

 private:
  static bool is_buffered(const token_array& array) noexcept {
    return array.present && (array.type != dtype::f32 || array.inner_stride != 1);
  }

  simd_level level_;
  const logits_params& params_;
  std::int64_t number_;
  token_address address_;
  std::byte* spare_;
  const float* inputs_[logits_params::max_inputs] = {};
  float* output_ = nullptr;
};

/// Each thread gets `spare_bytes` of its own, a multiple of `cache_line`.
template <class Program>
void for_each_logits(const call_info& call, cpu_engine& engine, const logits_params& params,
                     const Program& program, std::int64_t spare_bytes = 0) {
  const std::int64_t tokens = params.rows.tokens;
  const std::int64_t width = params.inputs[0].inner;
  const int workers =
      engine.workers_for(tokens, static_cast<double>(tokens) * static_cast<double>(100 + width));
  const worker_buffers buffers(
      call, engine.workspace, workers,
      checked_add(call, spare_bytes,
                  checked_multiply(call, cpu_logits<>::floats_needed(params),
                                   std::int64_t{sizeof(float)})));
  engine.parallel_for(tokens, workers, [&](std::int64_t begin, std::int64_t end, int worker) {
    for (std::int64_t number = begin; number < end; ++number) {
      const token_address token = params.rows.address_of(number);
      if (params.mask.is_live(token.row, token.column)) {
        cpu_logits<> row(engine.level(), params, number, buffers.of(worker),
                         reinterpret_cast<float*>(buffers.of(worker) + spare_bytes));
        if constexpr (compiling_for_host) program(row);
        row.close();
      } else {
        if (params.output.present) zero_run(engine.level(), vector_of(params.output, token), width);
        params.result.set_real(token.row, token.column, 0);
      }
    }
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
