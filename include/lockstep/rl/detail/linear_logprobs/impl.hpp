// The definitions of rl/linear_logprobs.hpp: validation, and the start of the tiled loops.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/embed/detail/embed/checks.hpp"
#include "lockstep/rl/detail/linear_logprobs/tiles.hpp"
#include "lockstep/rl/linear_logprobs.hpp"

namespace lockstep::detail {
inline namespace LOCKSTEP_BUILD {

template <class Hidden, class Args>
linear_params check_linear(const call_info& call, memory_probe probe, row_checker& check,
                           const Hidden& hidden, const Args& args) {
  if (!args.product)
    call.refuse("product", "missing",
                "give cblas_product, cublas_product or a function of your own");
  const token_array states = check.take("hidden", hidden);
  const any_view& weight = check_table(call, probe, "weight", args.weight);
  if (weight.type() != states.type) {
    call.refuse("weight", name_of(weight.type()),
                text("give it the hidden states' ", name_of(states.type)));
  }
  if (weight.extents()[1] != states.inner || states.inner == 0) {
    call.refuse_shape("hidden", hidden.values.shape_text(), "weight is", weight.shape_text(),
                      "give both the same number of features, at least 1");
  }
  const std::int64_t rows = weight.extents()[0];
  const vocab_window window =
      args.shard ? vocab_window::of(call, *args.shard, rows) : vocab_window{0, rows, rows};
  linear_params params{check_tokens(call, check, args, window.vocabulary),
                       states,
                       weight,
                       window,
                       args.product.given(),
                       args.soft_cap ? require_positive(call, "soft_cap", *args.soft_cap) : 0,
                       require_at_least(call, "workspace_bytes", args.workspace_bytes, 0),
                       {}};
  if (args.most_live_tokens)
    params.most_live_tokens = require_at_least(call, "most_live_tokens", *args.most_live_tokens, 0);
  return params;
}

LOCKSTEP_LAZY
void check_weight_gradient(const call_info& call, const row_checker& check, const any_view& grad,
                           const any_view& weight) {
  if (grad.type() != weight.type() && grad.type() != dtype::f32) {
    call.refuse("grad_weight", name_of(grad.type()),
                text("give it f32, or the weight's ", name_of(weight.type())));
  }
  if (!std::ranges::equal(grad.extents(), weight.extents())) {
    call.refuse_shape("grad_weight", grad.shape_text(), "weight is", weight.shape_text(),
                      "give both the same shape");
  }
  check.require_disjoint("grad_weight", grad, use::write);
  if (overlap(grad, weight)) refuse_overlap(call, "grad_weight", "weight");
}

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
                   check.require_disjoint("weight", params.weight, use::read);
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
  if (!args.grad_hidden.present && !args.grad_weight.present) {
    call.refuse("grad_hidden", "missing", "give it, or grad_weight, or both");
  }
  row_checker check(call, engine.probe());
  const linear_params params = check_linear(call, engine.probe(), check, hidden, args);
  linear_gradients gradients{take_upstream(check, args),
                             check.take("grad_hidden", args.grad_hidden), nullptr, args.accumulate};
  check_upstream(call, gradients.upstream);
  check.require_disjoint("weight", params.weight, use::read);
  if (gradients.hidden.present && gradients.hidden.inner != params.hidden.inner) {
    call.refuse_shape("grad_hidden", args.grad_hidden.values.shape_text(), "hidden is",
                      hidden.values.shape_text(), "give both the same shape");
  }
  if (args.grad_weight.present) {
    gradients.weight = &check_table(call, engine.probe(), "grad_weight", args.grad_weight);
    check_weight_gradient(call, check, *gradients.weight, params.weight);
  }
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
