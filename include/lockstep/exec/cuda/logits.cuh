// Logits programs (logits_job.hpp) on CUDA: one block for each token.
#pragma once

#include <cstdint>

#include "lockstep/exec/cuda/copy.cuh"
#include "lockstep/exec/cuda/rows.cuh"
#include "lockstep/exec/logits_job.hpp"

namespace lockstep::detail {

/// One logit of each input, already loaded.
template <class Formula>
struct cuda_logit : cuda_gatherer<Formula> {
  [[nodiscard]] LOCKSTEP_DEVICE one_lane::lane read(int slot) const { return values[slot]; }
  LOCKSTEP_DEVICE void write(int /*slot*/, one_lane::lane x) const {
    write_real(output.at(this->at), output.type, x.value);
  }

  const float* values;
  element_run output;
};

class cuda_logits {
 public:
  LOCKSTEP_DEVICE cuda_logits(const logits_job& job, std::int64_t number)
      : job_(job), place_(job.rows, number) {}

  [[nodiscard]] LOCKSTEP_DEVICE const token_address& address() const { return place_; }
  [[nodiscard]] LOCKSTEP_DEVICE std::int64_t number() const { return place_.number; }
  [[nodiscard]] LOCKSTEP_DEVICE std::int64_t width() const { return job_.inputs[0].inner; }
  [[nodiscard]] static LOCKSTEP_DEVICE bool is_leader() { return threadIdx.x == 0; }
  [[nodiscard]] LOCKSTEP_DEVICE float input(int slot, std::int64_t at) const {
    return read_real(vector_of(job_.inputs[slot], place_).at(at), job_.inputs[slot].type);
  }

  template <class Formula>
  LOCKSTEP_DEVICE row_totals<Formula> map(const Formula& formula, std::int64_t begin,
                                          std::int64_t end) const {
    return gather_over_row<Formula>([&](row_totals<Formula>& own) {
      const element_run output = vector_of(job_.output, place_);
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
  static constexpr int in_flight = 4;  // Loads for each thread, to hide their latency.

  const logits_job& job_;
  token_place place_;
};

template <class Program>
__global__ __launch_bounds__(row_threads,
                             2) void logits_kernel(const __grid_constant__ logits_job job,
                                                   const __grid_constant__ Program program,
                                                   const offsets_watch offsets) {
  offsets.check(job.rows);
  cuda_logits row(job, blockIdx.x);
  const token_address& token = row.address();
  const bool is_live = job.mask.is_live(token.row, token.column);
  __syncthreads();  // The result may be the mask's memory.
  if (is_live) return program(row);
  const element_run output = vector_of(job.output, token);
  for (std::int64_t at = threadIdx.x; job.output.present && at < row.width(); at += row_threads) {
    write_real(output.at(at), output.type, 0);
  }
  if (row.is_leader()) job.result.set_real(token.row, token.column, 0);
}

template <class Program>
void for_each_logits(const context& call, cuda_engine& engine, const logits_job& job,
                     const Program& program) {
  engine.launch(call, logits_kernel<Program>, job.rows.tokens, row_threads, job, program,
                offsets_watch(call, engine, job.rows));
}

}  // namespace lockstep::detail
