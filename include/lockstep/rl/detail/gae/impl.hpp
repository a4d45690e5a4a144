// The definitions of rl/gae.hpp: validation, and the launch of the kernels.
#pragma once

#include <bit>
#include <cstdint>

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/context/impl.hpp"
#include "lockstep/rl/detail/gae/cpu.hpp"
#include "lockstep/rl/gae.hpp"

namespace lockstep {
namespace detail {

/// Checks that each row's lambda is in [0, 1]. A row with no live token is exempt, since a lambda
/// computed from its length of 0 may be anything.
struct lambda_test {
  token_array lambdas;
  row_layout rows;
  token_array mask;

  LOCKSTEP_FORMULA check_result operator()(std::int64_t row) const noexcept {
    const float lambda = lambdas.real_at(whole_row(row), 0);
    if (lambda >= 0 && lambda <= 1) return {};
    const row_span span = rows[row];
    for (std::int64_t at = 0; at < span.length; ++at) {
      if (mask.is_live(span, at)) return {true, {row, 0, bit_cast<std::int32_t>(lambda), 0}};
    }
    return {};
  }
  [[noreturn]] static void refuse(const call_info& call, const fault_details& facts) {
    const double lambda = std::bit_cast<float>(static_cast<std::int32_t>(facts.value));
    call.refuse("row_lambdas", text(lambda, " at batch row ", facts.row),
                "give numbers from 0 to 1");
  }
};

inline namespace LOCKSTEP_BUILD {

/// `estimate_advantages` for rows that may be cut.
template <class Engine>
void estimate_advantages(context_call& cut, Engine& engine, const row_params& params,
                         const gae_settings& settings) {
  cut.run(engine, params, 1,
          [&](const row_params& each) { estimate_advantages(cut.call(), engine, each, settings); });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void gae(Exec& exec, const gae_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"gae", site};
  run_in_context(call, args.context, [&](context_call& cut) {
    row_checker check(call, engine_of(exec).probe());
    const token_array rewards = check.take("rewards", args.rewards);
    row_params params{
        check.rows(),
        check.take("mask", args.mask),
        {rewards, check.take("values", args.values)},
        {check.take("advantages", args.advantages), check.take("returns", args.returns)}};
    const gae_settings settings{
        require_fraction(call, "gamma", args.gamma), require_fraction(call, "lambda", args.lambda),
        args.holes == hole_rule::skip, check.take("bootstrap", args.bootstrap),
        check.take("row_lambdas", args.row_lambdas)};
    auto& engine = engine_of(exec);
    if (args.row_lambdas.present)
      require_each(call, engine, params.rows.count,
                   lambda_test{settings.row_lambdas, params.rows, params.mask});
    if (args.returns_lambda && args.returns.present) {
      for (const any_view* const input :
           {&args.rewards.values, &args.values.values, &args.mask.values}) {
        if (overlap(args.returns.values, *input)) refuse_overlap(call, "returns", "an input");
      }
      estimate_advantages(
          cut, engine,
          {params.rows, params.mask, params.inputs, {token_array{}, params.outputs[1]}},
          {settings.gamma, require_fraction(call, "returns_lambda", *args.returns_lambda),
           settings.skips_holes, settings.bootstrap});
      params.outputs[1] = {};
    }
    estimate_advantages(cut, engine, params, settings);
  });
}

template <executor Exec>
void discounted_returns(Exec& exec, const discounted_returns_args<typename Exec::space>& args,
                        call_site site) {
  using namespace detail;
  const call_info call{"discounted_returns", site};
  run_in_context(call, args.context, [&](context_call& cut) {
    if (!args.returns.present && !args.advantages.present) {
      call.refuse("returns", "missing", "give it, or advantages, or both");
    }
    row_checker check(call, engine_of(exec).probe());
    const token_array rewards = check.take("rewards", args.rewards);
    // With lambda 1 and no values, the estimate is G.
    const row_params params{
        check.rows(),
        check.take("mask", args.mask),
        {rewards},
        {check.take("advantages", args.advantages), check.take("returns", args.returns)}};
    estimate_advantages(cut, engine_of(exec), params,
                        gae_settings{require_fraction(call, "gamma", args.gamma),
                                     1,
                                     args.holes == hole_rule::skip,
                                     {},
                                     {},
                                     check.take("baselines", args.baselines)});
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
