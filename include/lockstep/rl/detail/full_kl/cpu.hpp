// The full KL on the CPU. After the pass for the maxima, a row is in the caches.
#pragma once

#include "lockstep/exec/detail/cpu/logits.hpp"
#include "lockstep/rl/detail/full_kl/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

template <class Row>
divergence divergence_of(const Row& row, const scale_pair& scales) noexcept {
  using slot = divergence_formula;
  const auto maxima = row.map(both_maxima_formula{});
  const logit_pair pair{{}, scales, maxima.high[0], maxima.high[1]};
  const auto totals = row.map(divergence_formula{pair});
  return {pair, totals.sum[slot::total], totals.sum[slot::ref_total], totals.sum[slot::gap]};
}

template <on_cpu Engine>
void compute_full_kl(const call_info& call, Engine& engine, const full_kl_params& params) {
  for_each_logits(call, engine, params, [&](auto& row) {
    const token_address& token = row.address();
    const double upstream = params.upstream_at(token);
    const divergence found = divergence_of(row, params.scales);
    params.result.set_real(token.row, token.column, found.value());
    if (params.output.present) row.map(found.gradient(upstream));
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
