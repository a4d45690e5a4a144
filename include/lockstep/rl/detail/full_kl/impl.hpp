// The definitions of rl/full_kl.hpp: validation, and the launch of the kernels.
#pragma once

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/full_kl/cpu.hpp"
#include "lockstep/rl/full_kl.hpp"

namespace lockstep {
inline namespace LOCKSTEP_ABI {

template <executor Exec>
void full_kl(Exec& exec, const logits_input<typename Exec::space>& logits,
             const full_kl_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"full_kl", site};
  if (!args.kl.present && !args.grad.present)
    call.refuse("kl", "missing", "give it, or grad, or both");
  const softmax_scale scale =
      require_temperature(call, args.temperature, "score greedy decoding at 1");
  row_checker check(call, engine_of(exec).probe());
  const token_array own = check.take("logits", logits);
  const logits_params params{check.rows(),
                             check.take("mask", args.mask),
                             {own, check.take("ref_logits", args.ref_logits)},
                             check.take("grad", args.grad),
                             check.take("kl", args.kl)};
  require_same_vocabulary(call, "ref_logits", params.inputs[1], "logits", own);
  require_same_vocabulary(call, "grad", params.output, "logits", own);
  compute_full_kl(call, engine_of(exec),
                  full_kl_params{params, {scale, scale}, check.take("grad_kl", args.grad_kl)});
  engine_of(exec).conclude(call);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
