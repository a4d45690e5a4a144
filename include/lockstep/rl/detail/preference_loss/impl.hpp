// The definitions of rl/preference_loss.hpp: validation, and the launch of the kernels.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/aggregation/impl.hpp"
#include "lockstep/rl/detail/preference_loss/formula.hpp"
#include "lockstep/rl/detail/stats/impl.hpp"
#include "lockstep/rl/preference_loss.hpp"

namespace lockstep {
namespace detail {

inline preference_summary preference_accumulator::summary() const noexcept {
  const std::int64_t pairs = sums.counts.tokens;
  return {sums.counts.summary(), sums.loss.value(),
          mean_of(static_cast<double>(sums.correct), pairs), mean_of(sums.chosen.value(), pairs),
          mean_of(sums.rejected.value(), pairs)};
}

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void dpo_loss(Exec& exec, const dpo_loss_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"dpo_loss", site};
  if (args.ref_chosen.present != args.ref_rejected.present) {
    call.refuse(args.ref_chosen.present ? "ref_rejected" : "ref_chosen", "missing",
                "give both of the reference's log-probs, or neither");
  }
  const bool is_robust = args.objective == dpo_objective::robust;
  const bool smooths = is_robust || args.objective == dpo_objective::sigmoid;
  const double s =
      require_between(call, "label_smoothing", args.label_smoothing, 0, smooths ? 0.4999 : 0,
                      smooths ? "0 or more, and less than 0.5" : "0 with this objective");
  row_checker check(call, engine_of(exec).probe());
  const token_array chosen = check.take("chosen", args.chosen);
  const row_params params{
      check.rows(),
      check.take("mask", args.mask),
      {chosen, check.take("rejected", args.rejected), check.take("ref_chosen", args.ref_chosen),
       check.take("ref_rejected", args.ref_rejected)},
      {check.take("grad_chosen", args.grad_chosen), check.take("grad_rejected", args.grad_rejected),
       check.take("chosen_rewards", args.chosen_rewards),
       check.take("rejected_rewards", args.rejected_rewards)}};
  const preference_formula formula{{},
                                   args.objective,
                                   static_cast<float>(require_positive(call, "beta", args.beta)),
                                   static_cast<float>(is_robust ? (1 - s) / (1 - 2 * s) : 1 - s),
                                   static_cast<float>(is_robust ? -s / (1 - 2 * s) : s),
                                   0,
                                   args.ref_chosen.present,
                                   false};
  run_loss(call, engine_of(exec), params, check_loss(call, engine_of(exec), check, params, args),
           preference_program{formula});
}

template <executor Exec>
void pairwise_loss(Exec& exec, const pairwise_loss_args<typename Exec::space>& args,
                   call_site site) {
  using namespace detail;
  const call_info call{"pairwise_loss", site};
  run_in_context(call, args.context, [&](context_call& cut) {
    row_checker check(call, engine_of(exec).probe());
    const token_array chosen = check.take("chosen", args.chosen);
    const row_params params{check.rows(),
                            check.take("mask", args.mask),
                            {chosen, check.take("rejected", args.rejected), token_array{},
                             token_array{}, check.take("margins", args.margins)},
                            {check.take("grad_chosen", args.grad_chosen),
                             check.take("grad_rejected", args.grad_rejected)}};
    const preference_formula formula{
        {},    dpo_objective::sigmoid,
        1,     1,
        0,     static_cast<float>(require_non_negative(call, "centering", args.centering)),
        false, args.margins.present};
    run_loss(cut, engine_of(exec), params, check_loss(call, engine_of(exec), check, params, args),
             preference_program{formula});
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
