// The definitions of rl/full_divergence.hpp: validation, and the launch of the kernels.
#pragma once

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/full_divergence/cpu.hpp"
#include "lockstep/rl/full_divergence.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// The inputs of `params` are the student's logits and the teacher's.
template <class Engine>
void compute_divergence(const call_info& call, Engine& engine, const full_kl_params& params,
                        double beta) {
  if (beta == 1) return compute_full_kl(call, engine, params);
  teacher_first_params swapped{params, beta != 0, mixture_weights::of(beta)};
  swapped.inputs = {params.inputs[1], params.inputs[0]};
  swapped.scales = {params.scales.ref_scale, params.scales.scale};
  compute_teacher_first(call, engine, swapped);
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void full_divergence(Exec& exec, const logits_input<typename Exec::space>& logits,
                     const full_divergence_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"full_divergence", site};
  if (!args.divergence.present && !args.grad.present)
    call.refuse("divergence", "missing", "give it, or grad, or both");
  const double beta = require_fraction(call, "beta", args.beta);
  const softmax_scale scale = require_temperature(call, args.temperature, "the default is 1");
  row_checker check(call, engine_of(exec).probe());
  const token_array own = check.take("logits", logits);
  const logits_params params{check.rows(),
                             check.take("mask", args.mask),
                             {own, check.take("teacher_logits", args.teacher_logits)},
                             check.take("grad", args.grad),
                             check.take("divergence", args.divergence)};
  require_same_vocabulary(call, "teacher_logits", params.inputs[1], "logits", own);
  require_same_vocabulary(call, "grad", params.output, "logits", own);
  compute_divergence(call, engine_of(exec),
                     {params, {scale, scale}, check.take("grad_divergence", args.grad_divergence)},
                     beta);
  engine_of(exec).conclude(call);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
