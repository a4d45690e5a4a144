#pragma once

#include <bit>
#include <cstdint>
#include <optional>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/cpu_loops.hpp"
#include "lockstep/rl/gae_cpu.hpp"
#include "lockstep/tensor/row_checker.hpp"

namespace lockstep {

/// What masked steps between live ones, such as a tool's output, do to the recursion.
enum class hole_rule : bool {
  skip,  ///< "Next" is the next live step. A hole neither discounts nor pays.
  zero,  ///< A hole is a step with reward 0 and value 0.
};

template <class Space = host>
struct gae_args {
  detail::token_input<Space> rewards;
  detail::token_input<Space> values;
  detail::mask_input<Space> mask;
  detail::token_output<Space> advantages;
  detail::optional_field<detail::token_output<Space>> returns = {};
  real gamma = 1;
  real lambda = 0.95;
  hole_rule holes = hole_rule::skip;
  /// For each row, the value after its last live step: for responses that a length limit cut.
  detail::optional_field<detail::row_input<Space>> bootstrap = {};
  /// One for each row, in the place of `lambda`.
  detail::optional_field<detail::row_input<Space>> row_lambdas = {};
  /// Gives `returns` a lambda of their own. They then cannot be an input's memory.
  std::optional<real> returns_lambda = {};
};

template <class Space = host>
struct discounted_returns_args {
  detail::token_input<Space> rewards;
  detail::mask_input<Space> mask;
  detail::optional_field<detail::token_output<Space>> advantages = {};  ///< Less the baseline.
  detail::optional_field<detail::token_output<Space>> returns = {};
  /// One for each row, such as ReMax's score of the greedy answer.
  detail::optional_field<detail::row_input<Space>> baselines = {};
  real gamma = 1;
  hole_rule holes = hole_rule::skip;
};

namespace detail {

/// A row with no live token may hold anything, as a lambda made from its length does.
struct lambda_test {
  token_array lambdas;
  row_layout rows;
  token_array mask;

  LOCKSTEP_FORMULA finding operator()(std::int64_t row) const noexcept {
    const float lambda = lambdas.real_at(whole_row(row), 0);
    if (lambda >= 0 && lambda <= 1) return {};
    const row_span span = rows[row];
    for (std::int64_t at = 0; at < span.length; ++at) {
      if (mask.is_live(span, at)) return {true, {row, 0, bit_cast<std::int32_t>(lambda), 0}};
    }
    return {};
  }
  [[noreturn]] static void refuse(const context& call, const fault_facts& facts) {
    const double lambda = std::bit_cast<float>(static_cast<std::int32_t>(facts.value));
    call.refuse("row_lambdas", text(lambda, " at batch row ", facts.row),
                "give numbers from 0 to 1");
  }
};

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// Generalised advantage estimation, backwards along each row:
///
///   delta_t = r_t + gamma * V_next - V_t
///   A_t = delta_t + gamma * lambda * A_next        return_t = A_t + V_t
///
///   rewards, values, mask (batch, seq) -> advantages, returns (batch, seq)
///
/// Masked positions get 0, whatever they hold. Either output may be either input.
template <executor Exec>
void gae(Exec& exec, const gae_args<detail::space_of<Exec>>& args,
         call_site site = call_site::here()) {
  using namespace detail;
  const context call{"gae", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array rewards = check.take("rewards", args.rewards);
  row_job job{check.rows(),
              check.take("mask", args.mask),
              {rewards, check.take("values", args.values)},
              {check.take("advantages", args.advantages), check.take("returns", args.returns)}};
  const gae_settings settings{
      require_fraction(call, "gamma", args.gamma), require_fraction(call, "lambda", args.lambda),
      args.holes == hole_rule::skip, check.take("bootstrap", args.bootstrap),
      check.take("row_lambdas", args.row_lambdas)};
  auto& engine = engine_of(exec);
  if (args.row_lambdas.present)
    require_each(call, engine, job.rows.count,
                 lambda_test{settings.row_lambdas, job.rows, job.mask});
  if (args.returns_lambda && args.returns.present) {
    for (const any_view* const input :
         {&args.rewards.values, &args.values.values, &args.mask.values}) {
      if (overlap(args.returns.values, *input)) refuse_overlap(call, "returns", "an input");
    }
    estimate_advantages(
        call, engine, {job.rows, job.mask, job.inputs, {token_array{}, job.outputs[1]}},
        {settings.gamma, require_fraction(call, "returns_lambda", *args.returns_lambda),
         settings.skips_holes, settings.bootstrap});
    job.outputs[1] = {};
  }
  estimate_advantages(call, engine, job, settings);
}

/// The returns of REINFORCE++ and ReMax, G_t = r_t + gamma * G_next, and G_t less a row's baseline.
///
///   rewards, mask (batch, seq), baselines (batch) -> returns, advantages (batch, seq)
///
/// Masked positions get 0. Either output may be the rewards.
template <executor Exec>
void discounted_returns(Exec& exec, const discounted_returns_args<detail::space_of<Exec>>& args,
                        call_site site = call_site::here()) {
  using namespace detail;
  const context call{"discounted_returns", site};
  if (!args.returns.present && !args.advantages.present) {
    call.refuse("returns", "missing", "give it, or advantages, or both");
  }
  row_checker check(call, engine_of(exec).probe());
  const token_array rewards = check.take("rewards", args.rewards);
  // With lambda 1 and no values, the estimate is G.
  const row_job job{
      check.rows(),
      check.take("mask", args.mask),
      {rewards},
      {check.take("advantages", args.advantages), check.take("returns", args.returns)}};
  estimate_advantages(call, engine_of(exec), job,
                      gae_settings{require_fraction(call, "gamma", args.gamma),
                                   1,
                                   args.holes == hole_rule::skip,
                                   {},
                                   {},
                                   check.take("baselines", args.baselines)});
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
