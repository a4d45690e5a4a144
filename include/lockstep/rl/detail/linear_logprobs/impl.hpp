// The definitions of rl/linear_logprobs.hpp: validation, and the start of the tiled loops.
#pragma once

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/rl/detail/linear_logprobs/checks.hpp"
#include "lockstep/rl/detail/linear_logprobs/kept.hpp"
#include "lockstep/rl/detail/linear_logprobs/tiles.hpp"
#include "lockstep/rl/detail/token_lists/shards.hpp"
#include "lockstep/rl/linear_logprobs.hpp"

namespace lockstep::detail {
inline namespace LOCKSTEP_BUILD {

template <class Exec>
void run_linear_logprobs(Exec& exec, const feature_input<typename Exec::space>& hidden,
                         const linear_logprobs_args<typename Exec::space>& args, call_site site,
                         forward_kernel<engine_type<Exec>> kernel) {
  run_collective({"linear_logprobs", site}, args.shard ? args.shard->group.get() : local,
                 [&](const collective_call& coll) {
                   const call_info& call = coll.call();
                   auto& engine = engine_of(exec);
                   row_checker check(call, engine.probe());
                   linear_params params = check_linear(call, engine.probe(), check, hidden, args);
                   take_outputs(check, args, params.logprobs);
                   const token_array kept = check.take("kept", args.kept);
                   require_head_unwritten(check, params);
                   if (kept.present) {
                     const kept_head<engine_type<Exec>> sets(call, engine, params, kept);
                     if (!args.shard) return kernel(call, engine, sets.params(), false);
                     begin_sharded_call(coll, args.label, params.logprobs, check.rows().tokens,
                                        params.window, params.cap, describe_lists(sets.lists()));
                     return score_kept_shards(coll, engine, sets, kernel);
                   }
                   const linear_gradients none = {};
                   linear_pass<engine_type<Exec>> pass(call, engine, params, coll.size(), none);
                   if (args.shard)
                     begin_sharded_call(coll, args.label, params.logprobs, pass.slots(),
                                        params.window, params.cap);
                   merge_partials(coll, engine, params.logprobs,
                                  pass.forward(kernel, coll.rank(), coll.size()));
                 });
}

template <class Exec>
void run_linear_logprobs_grad(Exec& exec, const feature_input<typename Exec::space>& hidden,
                              const linear_logprobs_grad_args<typename Exec::space>& args,
                              call_site site, backward_kernel<engine_type<Exec>> kernel) {
  const call_info call{"linear_logprobs_grad", site};
  auto& engine = engine_of(exec);
  row_checker check(call, engine.probe());
  const linear_params params = check_linear(call, engine.probe(), check, hidden, args);
  const gradient_params upstream = take_upstream(check, args);
  check_upstream(call, upstream);
  const token_array kept = check.take("kept", args.kept);
  const linear_gradients gradients =
      check_linear_gradients(call, engine.probe(), check, hidden, args, params, upstream);
  if (kept.present)
    return kept_head<engine_type<Exec>>(call, engine, params, kept).backward(gradients, kernel);
  linear_pass<engine_type<Exec>>(call, engine, params, 0, gradients).backward(kernel);
}

}  // namespace LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <class T, class Exec>
void linear_logprobs_as(Exec& exec, const feature_input<typename Exec::space>& hidden,
                        const linear_logprobs_args<typename Exec::space>& args, call_site site) {
  run_linear_logprobs(exec, hidden, args, site, forward_for<T, engine_type<Exec>>);
}

template <class T, class Exec>
void linear_logprobs_grad_as(Exec& exec, const feature_input<typename Exec::space>& hidden,
                             const linear_logprobs_grad_args<typename Exec::space>& args,
                             call_site site) {
  run_linear_logprobs_grad(exec, hidden, args, site, backward_for<T, engine_type<Exec>>);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep::detail
