#pragma once

#include "lockstep/exec/cpu_executor.hpp"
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
};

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
  const row_job job{
      check.rows(),
      check.take("mask", args.mask),
      {rewards, check.take("values", args.values)},
      {check.take("advantages", args.advantages), check.take("returns", args.returns)}};
  const token_array bootstrap = check.take("bootstrap", args.bootstrap);
  estimate_advantages(call, engine_of(exec), job,
                      gae_settings{require_fraction(call, "gamma", args.gamma),
                                   require_fraction(call, "lambda", args.lambda),
                                   args.holes == hole_rule::skip, bootstrap});
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
