// The definitions of rl/logprobs_at.hpp: validation, and the calls of the softmax's kernels.
#pragma once

#include <cstdint>

#include "lockstep/rl/detail/linear_logprobs/checks.hpp"
#include "lockstep/rl/detail/linear_logprobs/tiles.hpp"
#include "lockstep/rl/detail/logprobs_at/given_tokens.hpp"
#include "lockstep/rl/detail/sharded_logprobs/clear_padding.hpp"
#include "lockstep/rl/logprobs_at.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// Checks the mask and the temperature. `given_tokens` supplies the tokens.
template <class Args>
logprobs_params check_positions(const call_info& call, row_checker& check, const Args& args,
                                std::int64_t vocabulary) {
  return {{check.rows(), {}, check.take("mask", args.mask)},
          {"tokens", args.name, vocabulary},
          {},
          require_temperature(call, args.temperature, "score greedy decoding at 1")};
}

/// Takes an operand that has a number for each entry of the lists.
template <class Field>
token_array take_per_entry(const call_info& call, row_checker& check, const char* name,
                           const Field& field, const token_array& tokens) {
  const token_array taken = check.take(name, field);
  if (taken.inner != tokens.inner) {
    call.refuse_shape(name, text("choice=", taken.inner), "tokens is",
                      text("choice=", tokens.inner), "give both the same shape");
  }
  return taken;
}

template <class Args>
given_operands take_forward(const call_info& call, row_checker& check, const Args& args,
                            logprobs_params& params) {
  const token_array tokens = check.take("tokens", args.tokens);
  params.logprobs = take_per_entry(call, check, "logprobs", args.logprobs, tokens);
  params.logsumexp = check.take("logsumexp", args.logsumexp);
  return {tokens};
}

template <class Args>
given_operands take_backward(const call_info& call, row_checker& check, const Args& args) {
  const token_array tokens = check.take("tokens", args.tokens);
  return {tokens, take_per_entry(call, check, "grad_logprobs", args.grad_logprobs, tokens),
          check.take("saved_logsumexp", args.saved_logsumexp)};
}

/// The logits of `params` are this rank's, without any padding.
struct shard_of_logits {
  template <class Logits, class Args>
  shard_of_logits(const call_info& call, row_checker& check, const Logits& logits, const Args& args)
      : stored(check.take("logits", logits)),
        window(args.shard ? vocab_window::of(call, *args.shard, stored.inner)
                          : vocab_window{0, stored.inner, stored.inner}),
        params(check_positions(call, check, args, window.vocabulary)) {
    params.logits = stored;
    params.logits.inner = window.count;
    params.first_column = window.first;
  }

  token_array stored;
  vocab_window window;
  logprobs_params params;
};

template <class Hidden, class Args>
linear_params check_linear_at(const call_info& call, memory_probe probe, row_checker& check,
                              const Hidden& hidden, const Args& args) {
  linear_params params = check_linear(
      call, probe, check, hidden, args,
      [&](std::int64_t vocabulary) { return check_positions(call, check, args, vocabulary); });
  // Without a mask, a device need not wait to count the live tokens.
  if (!args.mask.present && !params.most_live_tokens) params.most_live_tokens = check.rows().tokens;
  return params;
}

template <class Engine>
forward_kernel<Engine> forward_kernel_of(dtype type) noexcept {
  return visit_real(type, []<class T>(T) { return &forward_for<T, Engine>; });
}

template <class Engine>
backward_kernel<Engine> backward_kernel_of(dtype type) noexcept {
  return visit_real(type, []<class T>(T) { return &backward_for<T, Engine>; });
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void logprobs_at(Exec& exec, const logits_input<typename Exec::space>& logits,
                 const logprobs_at_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  using Engine = engine_type<Exec>;
  communicator& group = args.shard ? args.shard->group.get() : local;
  run_collective({"logprobs_at", site}, group, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    Engine& engine = engine_of(exec);
    row_checker check(call, engine.probe());
    shard_of_logits own(call, check, logits, args);
    const given_operands operands = take_forward(call, check, args, own.params);
    const given_tokens<Engine> given(call, engine, own.params, operands, own.window, coll.rank(),
                                     coll.size());
    given.read(own.params, {});
    workspace_scope scope(call, engine.workspace);
    const partial_table table =
        own_partials(coll, engine, scope, own.params, forward_kernel_of<Engine>(own.stored.type));
    if (args.shard) {
      begin_sharded_call(coll, args.label, own.params, table.slots, own.window, 0,
                         describe_lists(given.lists()));
    }
    given.finish(coll, own.params, table);
  });
}

template <executor Exec>
void logprobs_at_grad(Exec& exec, const logits_input<typename Exec::space>& logits,
                      const logprobs_at_grad_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  using Engine = engine_type<Exec>;
  const call_info call{"logprobs_at_grad", site};
  Engine& engine = engine_of(exec);
  row_checker check(call, engine.probe());
  shard_of_logits own(call, check, logits, args);
  const given_operands operands = take_backward(call, check, args);
  token_array grad = check.take("grad", args.grad);
  require_like_logits(call, grad, own.stored);

  const given_tokens<Engine> given(call, engine, own.params, operands, own.window);
  grad.inner = own.window.count;
  given.read(own.params, {});
  backward_kernel_of<Engine>(grad.type)(call, engine, own.params, given.upstream(grad));
  given.amend(own.params, {}, grad);
  clear_padding(call, engine, check.rows(), grad, own.stored.inner);
}

template <executor Exec>
void linear_logprobs_at(Exec& exec, const feature_input<typename Exec::space>& hidden,
                        const linear_logprobs_at_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  using Engine = engine_type<Exec>;
  communicator& group = args.shard ? args.shard->group.get() : local;
  run_collective({"linear_logprobs_at", site}, group, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    Engine& engine = engine_of(exec);
    row_checker check(call, engine.probe());
    linear_params params = check_linear_at(call, engine.probe(), check, hidden, args);
    const given_operands operands = take_forward(call, check, args, params.logprobs);
    require_head_unwritten(check, params);

    const given_tokens<Engine> given(call, engine, params.logprobs, operands, params.window,
                                     coll.rank(), coll.size());
    const linear_gradients none = {};
    linear_pass<Engine> pass(call, engine, params, coll.size(), none);
    if (args.shard) {
      begin_sharded_call(coll, args.label, params.logprobs, pass.slots(), params.window, params.cap,
                         describe_lists(given.lists()));
    }
    given.finish(coll, params.logprobs,
                 pass.forward(forward_kernel_of<Engine>(params.hidden.type), coll.rank(),
                              coll.size(), given));
  });
}

template <executor Exec>
void linear_logprobs_at_grad(Exec& exec, const feature_input<typename Exec::space>& hidden,
                             const linear_logprobs_at_grad_args<typename Exec::space>& args,
                             call_site site) {
  using namespace detail;
  using Engine = engine_type<Exec>;
  const call_info call{"linear_logprobs_at_grad", site};
  Engine& engine = engine_of(exec);
  row_checker check(call, engine.probe());
  linear_params params = check_linear_at(call, engine.probe(), check, hidden, args);
  const given_operands operands = take_backward(call, check, args);
  linear_gradients gradients =
      check_linear_gradients(call, engine.probe(), check, hidden, args, params, {});

  const given_tokens<Engine> given(call, engine, params.logprobs, operands, params.window);
  gradients.upstream = given.upstream();
  gradients.skips_zeros = false;  // A list's gradients may sum to 0.
  linear_pass<Engine>(call, engine, params, 0, gradients)
      .backward(backward_kernel_of<Engine>(params.hidden.type), given);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
