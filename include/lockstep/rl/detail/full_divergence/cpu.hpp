// The forward KL and the JSD on the CPU.
#pragma once

#include "lockstep/rl/detail/full_divergence/formula.hpp"
#include "lockstep/rl/detail/full_kl/cpu.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

template <on_cpu Engine>
void compute_teacher_first(const call_info& call, Engine& engine,
                           const teacher_first_params& params) {
  for_each_logits(call, engine, params, [&](auto& row) {
    const token_address& token = row.address();
    const double upstream = params.upstream_at(token);
    const divergence found = divergence_of(row, params.scales);
    if (!params.is_mixture) {
      params.result.set_real(token.row, token.column, found.value());
      if (params.output.present) row.map(forward_kl_gradient::of(found, upstream));
      return;
    }
    const mixture_row mixture = mixture_row::of(found, params.weights, upstream);
    const auto totals = row.map(mixture_formula{mixture.pair});
    params.result.set_real(token.row, token.column,
                           mixture.value(totals.sum[mixture_formula::deficit]));
    if (params.output.present) row.map(mixture.gradient(totals.sum[mixture_formula::gap]));
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
