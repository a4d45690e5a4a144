// The definitions of rl/soft_cap.hpp: validation, and the launch of the kernels.
#pragma once

#include "lockstep/exec/detail/cpu/logits.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/soft_cap/formula.hpp"
#include "lockstep/rl/soft_cap.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

template <class Engine>
void cap_logits(const call_info& call, Engine& engine, const logits_params& params, double cap) {
  const soft_cap_formula formula{{}, static_cast<float>(cap), static_cast<float>(1 / cap)};
  for_each_logits(call, engine, params, map_logits_program<soft_cap_formula>{formula});
}

template <class Engine>
void cap_logits_grad(const call_info& call, Engine& engine, const logits_params& params,
                     double cap) {
  const soft_cap_gradient_formula formula{{}, static_cast<float>(1 / cap)};
  for_each_logits(call, engine, params, map_logits_program<soft_cap_gradient_formula>{formula});
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void soft_cap(Exec& exec, const logits_input<typename Exec::space>& logits,
              const soft_cap_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"soft_cap", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array own = check.take("logits", logits);
  const logits_params params{
      check.rows(), check.take("mask", args.mask), {own}, check.take("out", args.out)};
  require_same_vocabulary(call, "out", params.output, "logits", own);
  cap_logits(call, engine_of(exec), params, require_positive(call, "cap", args.cap));
  engine_of(exec).conclude(call);
}

template <executor Exec>
void soft_cap_grad(Exec& exec, const logits_input<typename Exec::space>& capped,
                   const soft_cap_grad_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"soft_cap_grad", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array own = check.take("capped", capped);
  const logits_params params{check.rows(),
                             check.take("mask", args.mask),
                             {own, check.take("grad_out", args.grad_out)},
                             check.take("grad", args.grad)};
  require_same_vocabulary(call, "grad_out", params.inputs[1], "capped", own);
  require_same_vocabulary(call, "grad", params.output, "capped", own);
  cap_logits_grad(call, engine_of(exec), params, require_positive(call, "cap", args.cap));
  engine_of(exec).conclude(call);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
