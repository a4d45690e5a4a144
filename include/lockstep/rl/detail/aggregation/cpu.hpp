// The launch of a loss program on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/aggregation/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

template <on_cpu Engine>
void resolve_normalizer(const call_info& call, Engine& /*engine*/, const row_params& params,
                        const normalizer& by, loss_params& loss) {
  loss.weights.divisor = require_non_negative(call, "normalizer", by.divisor(loss.weights.mode));
  if (loss.weights.divisor != 0) return;
  params.rows.for_each_token(0, params.rows.tokens,
                             [&](const row_span& row, std::int64_t column, auto) {
                               if (params.mask.is_live(row, column)) refuse_zero_normalizer(call);
                             });
}

template <class Program>
struct weighted_program {
  using accumulator = typename Program::accumulator;
  static constexpr bool streams_from_maps = detail::streams_from_maps<Program>;
  const Program& program;
  const loss_weights& weights;

  template <class Row>
  void operator()(Row& row, accumulator& sums) const noexcept {
    program(row, weights.of(row, weights.divisor), sums);
  }

  template <class Row>
    requires requires(const Program& inner, const Row& row) {
      inner.formula_for(row, row_weights{});
    }
  auto formula_for(const Row& row) const noexcept {
    return program.formula_for(row, weights.of(row, weights.divisor));
  }

  template <class Row, class Formula>
  void finish(const Row& row, const Formula& formula, const row_totals<Formula>& totals,
              accumulator& sums) const noexcept {
    program.finish(row, weights.of(row, weights.divisor), formula, totals, sums);
  }
};

template <class Program>
void run_loss(const call_info& call, cpu_engine& engine, const row_params& params,
              const loss_params& loss, const Program& program) {
  using accumulator = typename Program::accumulator;
  static_assert(offsetof(accumulator, sums.loss) == offsetof(loss_accumulator, sums.loss));
  for_each_row(call, engine, params, weighted_program<Program>{program, loss.weights}, loss.target);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
