// Logits programs (skeletons/logits.hpp) on CUDA: one block for each token.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cuda/copy.cuh"
#include "lockstep/exec/detail/cuda/rows.cuh"
#include "lockstep/exec/detail/skeletons/logits.hpp"

namespace lockstep::detail {

/// One logit of each input, already loaded.
template <class Formula>
struct cuda_logit : cuda_reducing_token<Formula> {
  [[nodiscard]] LOCKSTEP_DEVICE one_lane::lane read(int slot) const { return values[slot]; }
  LOCKSTEP_DEVICE void write(int /*slot*/, one_lane::lane x) const {
    write_real(output.at(this->at), output.type, x.value);
  }

  const float* values;
  element_run output;
};

class cuda_logits {
 public:
  LOCKSTEP_DEVICE cuda_logits(const logits_params& params, std::int64_t number)
      : params_(params), place_(params.rows, number) {}

  [[nodiscard]] LOCKSTEP_DEVICE const token_address& address() const { return place_; }
  [[nodiscard]] LOCKSTEP_DEVICE std::int64_t number() const { return place_.number; }
  [[nodiscard]] LOCKSTEP_DEVICE std::int64_t width() const { return params_.inputs[0].inner; }
  [[nodiscard]] static LOCKSTEP_DEVICE bool is_leader() { return threadIdx.x == 0; }
  [[nodiscard]] LOCKSTEP_DEVICE float input(int slot, std::int64_t at) const {
    return read_real(vector_of(params_.inputs[slot], place_).at(at), params_.inputs[slot].type);
  }

  template <class Formula>
  LOCKSTEP_DEVICE row_totals<Formula> map(const Formula& formula, std::int64_t begin,
                                          std::int64_t end) const {
    return totals_over_row<Formula>([&](row_totals<Formula>& own) {
      const element_run output = vector_of(params_.output, place_);
#pragma unroll 1
      for (std::int64_t first = begin + threadIdx.x; first < end;
           first += in_flight * row_threads) {
        float values[in_flight][Formula::inputs];
#pragma unroll
        for (int i = 0; i < in_flight * Formula::inputs; ++i) {
          const std::int64_t at = first + i / Formula::inputs * row_threads;
          values[i / Formula::inputs][i % Formula::inputs] =
              at < end ? input(i % Formula::inputs, at) : 0;
        }
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
          const std::int64_t at = first + i * row_threads;
          if (at < end) formula(cuda_logit<Formula>{{own, at}, values[i], output});
        }
      }
    });
  }
  template <class Formula>
  LOCKSTEP_DEVICE row_totals<Formula> map(const Formula& formula) const {
    return map(formula, 0, width());
  }

 private:
  static constexpr int in_flight =
      4;  // Loads that each thread issues at once, to hide their latency.

  const logits_params& params_;
  token_place place_;
};

template <class Program>
__global__ __launch_bounds__(row_threads, blocks_per_sm::logits_kernel) void logits_kernel(
    const __grid_constant__ logits_params params, const __grid_constant__ Program program,
    const offsets_checker offsets) {
  offsets.check(params.rows);
  cuda_logits row(params, blockIdx.x);
  const token_address& token = row.address();
  const bool is_live = params.mask.is_live(token.row, token.column);
  __syncthreads();  // The result may be the mask's memory.
  if (is_live) return program(row);
  const element_run output = vector_of(params.output, token);
  for (std::int64_t at = threadIdx.x; params.output.present && at < row.width();
       at += row_threads) {
    write_real(output.at(at), output.type, 0);
  }
  if (row.is_leader()) params.result.set_real(token.row, token.column, 0);
}

template <class Program>
void for_each_logits(const call_info& call, cuda_engine& engine, const logits_params& params,
                     const Program& program) {
  engine.launch(call, logits_kernel<Program>, params.rows.tokens, row_threads, params, program,
                offsets_checker(call, engine, params.rows));
}

}  // namespace lockstep::detail
