// The definitions of rl/logits_loss.hpp: validation, and the order of the kernels.
#pragma once

#include "lockstep/rl/detail/logprobs/impl.hpp"
#include "lockstep/rl/detail/token_loss/impl.hpp"
#include "lockstep/rl/logits_loss.hpp"

namespace lockstep::detail {
inline namespace LOCKSTEP_BUILD {

template <class Engine, class Space>
void compute_logits_loss(context_call& cut, Engine& engine, const logits_input<Space>& logits,
                         const logits_loss_args<Space>& args, const any_loss<Space>& given,
                         forward_kernel<Engine> forward, backward_kernel<Engine> backward) {
  const call_info& call = cut.call();
  row_checker check(call, engine.probe());
  logprobs_params params = check_logprobs(call, check, logits, args);
  const token_array grad = check.take("grad", args.grad);
  require_like_logits(call, grad, params.logits);
  const token_array kept = check.take("kept", args.kept);
  const token_loss<Engine> loss(cut, engine, check, given, params);

  if constexpr (on_cpu<Engine>) {
    if (!kept.present && !loss.needs_whole_rows()) {
      loss.by_token([&](const token_loss_function& function) {
        backward(call, engine, params, {{}, {}, {}, {}, grad, false, &function});
      });
      gradient_params unused = {};
      return loss.finish(unused);
    }
  }

  workspace_scope scope(call, engine.workspace);
  gradient_params upstream = loss.take_upstream(scope);
  upstream.grad = grad;
  logprobs_params scoring = params;
  scoring.logsumexp = upstream.saved_logsumexp;
  score_logits(call, engine, scoring, kept, forward, false);
  loss.finish(upstream);
  params.logprobs = params.entropy = {};
  write_logits_grad(call, engine, params, kept, upstream, backward);
}

}  // namespace LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <class T, class Exec>
void logits_loss_as(const call_info& call, Exec& exec,
                    const logits_input<typename Exec::space>& logits,
                    const logits_loss_args<typename Exec::space>& args,
                    const any_loss<typename Exec::space>& loss) {
  run_in_context(call, context_of(loss), [&](context_call& cut) {
    compute_logits_loss(cut, engine_of(exec), logits, args, loss, forward_for<T, engine_type<Exec>>,
                        backward_for<T, engine_type<Exec>>);
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep::detail
