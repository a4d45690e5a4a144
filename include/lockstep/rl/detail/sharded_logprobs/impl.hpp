// The definitions of rl/sharded_logprobs.hpp: the ranks merge the sums of their own columns.
#pragma once

#include <cstdint>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/rl/detail/log_softmax/partials.hpp"
#include "lockstep/rl/detail/logprobs/impl.hpp"
#include "lockstep/rl/sharded_logprobs.hpp"

namespace lockstep::detail {

/// Zeroes each token's columns from `first` on.
struct clear_columns {
  row_layout rows;
  token_array grad;
  std::int64_t first;

  LOCKSTEP_FORMULA vector_move operator()(std::int64_t number) const noexcept {
    element_run run = vector_of(grad, rows.address_of(number));
    run.data = run.at(first);
    return vector_move::of_zeros(run);
  }
};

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
    logprobs_params part = check_tokens(call, check, args, window.vocabulary);
    logprobs_params whole = part;
    take_outputs(check, args, whole);

    const std::int64_t tokens = check.rows().tokens;
    workspace_scope scope(call, engine.workspace);
    const partial_table table{
        scope.take<softmax_partial>(checked_multiply(call, tokens, coll.size())), tokens,
        coll.size()};
    part.logits = own;
    part.logits.inner = window.count;
    part.first_column = window.first;
    part.partials = table.of_rank(coll.rank());
    for_each_index(call, engine, tokens, clear_partial{part.partials});
    kernel(call, engine, part, false);
    begin_sharded_call(coll, args.label, whole, tokens, window);
    merge_partials(coll, engine, whole, table);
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

  params.logits.inner = backward.grad.inner = window.count;
  params.first_column = window.first;
  backward.is_partial = true;
  kernel(call, engine, params, backward);
  if (window.count == own.inner) return;
  move_vectors(call, engine, check.rows().tokens, own.inner - window.count,
               clear_columns{check.rows(), backward.grad, window.count});
  engine.conclude(call);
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
