// The definitions of rl/kl.hpp: validation, and the launch of the kernels.
#pragma once

#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/kl/formula.hpp"
#include "lockstep/rl/kl.hpp"

namespace lockstep {
namespace detail {

template <class Args>
kl_estimate check_kl_estimate(const call_info& call, const Args& args) {
  return {args.estimator, require_exponent_limit(call, args.log_ratio_clamp),
          require_limit(call, "kl_clamp", args.kl_clamp)};
}

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void token_kl(Exec& exec, const token_kl_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"token_kl", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array logprobs = check.take("logprobs", args.logprobs);
  const row_params params{check.rows(),
                          check.take("mask", args.mask),
                          {logprobs, check.take("ref_logprobs", args.ref_logprobs)},
                          {check.take("kl", args.kl), check.take("grad", args.grad)}};
  const kl_formula formula{{}, check_kl_estimate(call, args)};
  for_each_row(call, engine_of(exec), params, map_program<kl_formula>{formula});
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
