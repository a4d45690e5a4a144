// The definitions of rl/sharded_logprobs.hpp: the ranks merge the sums of their own columns.
#pragma once

#include <cstdint>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/rl/detail/log_softmax/partials.hpp"
#include "lockstep/rl/detail/logprobs/impl.hpp"
#include "lockstep/rl/detail/sharded_logprobs/clear_padding.hpp"
#include "lockstep/rl/detail/token_lists/shards.hpp"
#include "lockstep/rl/sharded_logprobs.hpp"

namespace lockstep::detail {
inline namespace LOCKSTEP_BUILD {

template <class Exec>
void run_sharded_logprobs(Exec& exec, const logits_input<typename Exec::space>& logits,
                          const sharded_logprobs_args<typename Exec::space>& args, call_site site,
                          forward_kernel<engine_type<Exec>> kernel) {
  run_collective({"sharded_logprobs", site}, args.shard.group, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    row_checker check(call, engine.probe());
    const token_array own = check.take("logits", logits);
    const vocab_window window = vocab_window::of(call, args.shard, own.inner);
    logprobs_params params = check_tokens(call, check, args, window.vocabulary);
    take_outputs(check, args, params);
    const token_array kept = check.take("kept", args.kept);

    const std::int64_t tokens = check.rows().tokens;
    params.logits = own;
    params.logits.inner = window.count;
    params.first_column = window.first;
    if (kept.present) {
      const kept_logits<engine_type<Exec>> sets(call, engine, params, kept);
      begin_sharded_call(coll, args.label, params, tokens, window, 0, describe_lists(sets.lists()));
      return score_kept_shards(coll, engine, sets, kernel);
    }
    workspace_scope scope(call, engine.workspace);
    const partial_table table = own_partials(coll, engine, scope, params, kernel);
    begin_sharded_call(coll, args.label, params, tokens, window);
    merge_partials(coll, engine, params, table);
  });
}

template <class Exec>
void run_sharded_logprobs_grad(Exec& exec, const logits_input<typename Exec::space>& logits,
                               const sharded_logprobs_grad_args<typename Exec::space>& args,
                               call_site site, backward_kernel<engine_type<Exec>> kernel) {
  const call_info call{"sharded_logprobs_grad", site};
  auto& engine = engine_of(exec);
  row_checker check(call, engine.probe());
  const token_array own = check.take("logits", logits);
  const vocab_window window = vocab_window::of(call, args.shard, own.inner);
  logprobs_params params = check_tokens(call, check, args, window.vocabulary);
  params.logits = own;
  gradient_params backward = take_upstream(check, args);
  backward.grad = check.take("grad", args.grad);
  check_gradient(call, params, backward);
  const token_array kept = check.take("kept", args.kept);

  params.logits.inner = backward.grad.inner = window.count;
  params.first_column = window.first;
  backward.is_partial = true;
  kept.present ? kept_logits_grad(call, engine, params, kept, backward, kernel)
               : kernel(call, engine, params, backward);
  if (window.count < own.inner) clear_padding(call, engine, check.rows(), backward.grad, own.inner);
}

}  // namespace LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <class T, class Exec>
void sharded_logprobs_as(Exec& exec, const logits_input<typename Exec::space>& logits,
                         const sharded_logprobs_args<typename Exec::space>& args, call_site site) {
  run_sharded_logprobs(exec, logits, args, site, forward_for<T, engine_type<Exec>>);
}

template <class T, class Exec>
void sharded_logprobs_grad_as(Exec& exec, const logits_input<typename Exec::space>& logits,
                              const sharded_logprobs_grad_args<typename Exec::space>& args,
                              call_site site) {
  run_sharded_logprobs_grad(exec, logits, args, site, backward_for<T, engine_type<Exec>>);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep::detail
