// Losses on CUDA, where the count that divides them may lie on the device.
#pragma once

#include "lockstep/exec/detail/cuda/rows.cuh"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/aggregation/formula.hpp"

namespace lockstep::detail {

struct zeros_formula : token_formula {
  template <class Token>
  LOCKSTEP_DEVICE void operator()(const Token& token) const {
#pragma unroll
    for (int slot = 0; slot < row_params::max_outputs; ++slot) token.write(slot, 0.0F);
  }
};

template <class Program>
struct cuda_weighted_program {
  using accumulator = typename Program::accumulator;
  Program program;
  loss_weights given;
  const count_accumulator*
      counted;  ///< This and `number` are null if the weights hold the divisor.
  const double* number;
  fault_sink bad_divisor;

  LOCKSTEP_DEVICE void operator()(cuda_row& row, accumulator& sums) const {
    double divisor = given.divisor;
    if (counted != nullptr) divisor = counted->divisor(given.mode == aggregation::token_mean);
    if (number != nullptr) divisor = *number;
    if (divisor > 0 && divisor <= largest_float) return program(row, given.of(row, divisor), sums);
    if (row.is_leader()) bad_divisor.report(0, {0, 0, bit_cast<std::int64_t>(divisor), 0});
    row.map(zeros_formula{});
  }
};

template <on_cuda Engine>
void resolve_normalizer(const call_info& call, Engine& engine, const row_params& /*params*/,
                        const normalizer& by, loss_params& loss) {
  if (const double* number = access::internals(by).number) {
    loss.device_number = number;
  } else if (const auto& on_device = access::internals(by).count) {
    require_owner(call, "normalizer", on_device->owner(), engine.identity());
    loss.device_count = static_cast<const count_accumulator*>(on_device->target().words);
  } else {
    loss.weights.divisor = require_non_negative(call, "normalizer", by.divisor(loss.weights.mode));
  }
}

template <class Program>
void run_loss(const call_info& call, cuda_engine& engine, const row_params& params,
              const loss_params& loss, const Program& program) {
  const fault_sink bad_divisor =
      engine.faults.sink(call, fault_stage::values,
                         [](const call_info& at, const fault_source&, const fault_details& facts) {
                           require_non_negative(at, "normalizer", bit_cast<double>(facts.value));
                           refuse_zero_normalizer(at);
                         });
  for_each_row(call, engine, params,
               cuda_weighted_program<Program>{program, loss.weights, loss.device_count,
                                              loss.device_number, bad_divisor},
               loss.target);
}

}  // namespace lockstep::detail
