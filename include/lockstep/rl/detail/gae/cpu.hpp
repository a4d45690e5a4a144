// Generalised advantage estimation on the CPU, vectorised along time.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/rl/detail/gae/params.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

struct gae_factors {
  gae_factors(double discount, double lambda) noexcept : gamma(static_cast<float>(discount)) {
    double power = discount * lambda;
    for (float& each : decay) {
      each = power < 1e-20 ? 0.0F : static_cast<float>(power);  // Subnormal products are slow.
      power *= power;
    }
  }

  float gamma;
  float decay[5] = {};  ///< (gamma * lambda) to the powers 1, 2, 4, 8 and 16.
};

/// Consecutive steps with no holes. Outputs may alias inputs.
struct gae_segment {
  const float* rewards;
  const float* values;
  float* advantages;
  float* returns;
  std::int64_t length;
  float bootstrap;
  float baseline;
  std::int64_t lookahead[2] = {};  ///< As in a `dense_row`.
};

/// A Hillis-Steele scan of four stages turns the TD errors into their discounted sums w over the
/// next 16 steps. Then A[t] = w[t] + (gamma * lambda)^16 * A[t + 16], one operation for 16 steps.
struct gae_kernel {
  template <class V>
  static LOCKSTEP_INLINE void run(const gae_segment steps, const gae_factors factors) {
    V later_values = 0.0F;
    V later[5] = {0.0F, 0.0F, 0.0F, 0.0F, 0.0F};  // Each stage's input 16 steps later.
    const auto advantages_from = [&](V sum) LOCKSTEP_INLINE_LAMBDA {
      const auto scan_stage = [&]<int Stage>() LOCKSTEP_INLINE_LAMBDA {
        const V shifted = sum.template followed_by<1 << Stage>(later[Stage]);
        later[Stage] = sum;
        sum = fma(shifted, factors.decay[Stage], sum);
      };
      scan_stage.template operator()<0>();
      scan_stage.template operator()<1>();
      scan_stage.template operator()<2>();
      scan_stage.template operator()<3>();
      return later[4] = fma(later[4], factors.decay[4], sum);
    };
    const auto td_errors_from = [&](const V& rewards, const V& values) LOCKSTEP_INLINE_LAMBDA {
      const V next = values.template followed_by<1>(later_values);
      later_values = values;
      return fma(next, factors.gamma, rewards) - values;
    };

    // The last, short group has the bootstrap value in every lane past the end.
    const std::int64_t rest = steps.length % lane_count;
    std::int64_t at = steps.length - rest;
    const auto prefetch_later = [&]() LOCKSTEP_INLINE_LAMBDA {
      prefetch<1>(steps.rewards + at, steps.lookahead[0]);
      prefetch<1>(steps.values + at, steps.lookahead[1]);
    };
    prefetch_later();
    const V last_values = load_first<V>(steps.values + at, rest, steps.bootstrap);
    const V last_td_errors =
        td_errors_from(load_first<V>(steps.rewards + at, rest, 0.0F), last_values);
    const V last = advantages_from(select(V::lanes_of(first_lanes(rest)), last_td_errors, 0.0F));
    store_first(last - steps.baseline, steps.advantages + at, rest);
    store_first(last + last_values, steps.returns + at, rest);
    while ((at -= lane_count) >= 0) {
      prefetch_later();
      const V values = V::load(steps.values + at);
      const V advantages = advantages_from(td_errors_from(V::load(steps.rewards + at), values));
      (advantages - steps.baseline).store(steps.advantages + at);
      (advantages + values).store(steps.returns + at);
    }
  }
};

/// A row with holes is first copied: only its live steps if holes are skipped, else all its steps,
/// with zeros in the holes.
template <class Row>
void estimate_row(const Row& row, const gae_factors& factors,
                  const gae_settings& settings) noexcept {
  const dense_row dense = row.dense();
  gae_segment steps{dense.inputs[0],
                    dense.inputs[1],
                    dense.outputs[0],
                    dense.outputs[1],
                    dense.span.length,
                    settings.bootstrap.real_at(row.place(), 0),
                    settings.baselines.real_at(row.place(), 0),
                    {dense.lookahead[0], dense.lookahead[1]}};
  if (row.pieces().is_cut()) {
    const double carry = settings.carry_into(row.place(), row.pieces());
    steps.bootstrap = settings.gamma == 0 ? 0 : static_cast<float>(carry / settings.gamma);
  }
  if (!row.has_input(1)) {
    run_kernel<fill_kernel>(row.level(), row.spare(2), steps.length, 0.0F);
    steps.values = row.spare(2);
  }
  if (row.live() == steps.length) return run_kernel<gae_kernel>(row.level(), steps, factors);

  const auto for_each_step = [&](auto visit) {
    std::int64_t kept = 0;
    for (std::int64_t at = 0; at < steps.length; ++at) {
      const bool live = (dense.mask_bits[at >> 6] >> (at & 63) & 1) != 0;
      visit(at, kept, live);
      kept += live || !settings.skips_holes ? 1 : 0;
    }
    return kept;
  };
  float* const first = row.spare(0);
  float* const second = row.spare(1);
  const std::int64_t length = for_each_step([&](std::int64_t at, std::int64_t kept, bool live) {
    first[kept] = live ? steps.rewards[at] : 0;
    second[kept] = live ? steps.values[at] : 0;
  });
  run_kernel<gae_kernel>(
      row.level(),
      gae_segment{first, second, first, second, length, steps.bootstrap, steps.baseline}, factors);
  for_each_step([&](std::int64_t at, std::int64_t kept, bool live) {
    steps.advantages[at] = live ? first[kept] : 0;
    steps.returns[at] = live ? second[kept] : 0;
  });
}

struct gae_program {
  using accumulator = no_accumulator;
  const gae_settings& settings;
  gae_factors factors;

  template <class Row>
  void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    estimate_row(row,
                 settings.row_lambdas.present
                     ? gae_factors(settings.gamma, settings.lambda_of(row.place()))
                     : factors,
                 settings);
    if (row.pieces().is_last_round()) return;
    const dense_row dense = row.dense();
    const double value = row.has_input(1) ? dense.inputs[1][0] : 0;
    const double advantage = dense.outputs[1][0] - value;
    record_piece(row, {settings.gamma * (value + settings.lambda_of(row.place()) * advantage)});
  }
};

template <on_cpu Engine>
void estimate_advantages(const call_info& call, Engine& engine, const row_params& params,
                         const gae_settings& settings) {
  for_each_row(call, engine, params, gae_program{settings, {settings.gamma, settings.lambda}});
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
