// The definitions of rl/kl_rewards.hpp: validation, and the launch of the kernels.
#pragma once

#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/context/impl.hpp"
#include "lockstep/rl/detail/kl/impl.hpp"
#include "lockstep/rl/detail/kl_rewards/formula.hpp"
#include "lockstep/rl/detail/stats/impl.hpp"
#include "lockstep/rl/kl_rewards.hpp"

namespace lockstep {
namespace detail {

inline reward_summary reward_accumulator::summary() const noexcept {
  const double kl = sums.kl.value();
  return {sums.counts.summary(), mean_of(kl, sums.counts.tokens), mean_of(kl, sums.counts.rows),
          mean_of(sums.row_mean_kl.value(), sums.counts.rows),
          mean_of(sums.score.value(), sums.counts.rows)};
}

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void kl_rewards(Exec& exec, const kl_rewards_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"kl_rewards", site};
  run_in_context(call, args.context, [&](context_call& cut) {
    row_checker check(call, engine_of(exec).probe());
    const token_array logprobs = check.take("logprobs", args.logprobs);
    const row_params params{check.rows(),
                            check.take("mask", args.mask),
                            {logprobs, check.take("ref_logprobs", args.ref_logprobs),
                             check.take("token_scores", args.token_scores)},
                            {check.take("rewards", args.rewards)}};
    const reward_program program{{{},
                                  check_kl_estimate(call, args),
                                  static_cast<float>(require_non_negative(call, "beta", args.beta)),
                                  args.token_scores.present},
                                 check.take("scores", args.scores),
                                 require_limit(call, "score_clip", args.score_clip),
                                 args.placement == score_placement::after_last_token};
    auto& engine = engine_of(exec);
    const accumulator_target target = args.stats.target(call, engine);
    cut.run(engine, params, 0, [&](const row_params& each) {
      for_each_row(call, engine, each, program, target);
      if (!each.pieces.is_cut() || !program.scores_after_last_token) return;
      for_each_index(call, engine, each.rows.count,
                     score_past_cut{each.rows, each.pieces, each.outputs[0], program.scores,
                                    program.score_clip});
    });
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
