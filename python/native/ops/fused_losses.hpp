// The policy's loss and its gradients in one call, from logits or from hidden states.
#pragma once

#include <lockstep/rl/linear_loss.hpp>
#include <lockstep/rl/logits_loss.hpp>

#include "losses.hpp"

namespace binding {

/// The keywords `entropy` and `grad` are the loss's, so the fields of those names have others here.
template <class Exec, class Space = typename Exec::space>
void add_fused_losses(op_table& ops) {
  ops.add("logits_loss", [](keywords& in) {
    const ls::any_rows logits = in.tensor("logits");
    const ls::logits_loss_args<Space> args{FIELD(tokens),
                                           FIELD(logprobs),
                                           .entropy = in.tensor("scored_entropy"),
                                           .grad = in.tensor("grad_logits"),
                                           FIELD(temperature),
                                           FIELD(name),
                                           FIELD(kept)};
    ls::policy_loss_args<Space> loss = read_policy_loss<Space>(in);
    loss_call<Exec, ls::policy_stats> call(in);
    loss.stats = call.stats;
    ls::logits_loss(call.exec, logits, args, loss, call.site);
    call.finish_with_loss();
  });

  ops.add("linear_loss", [](keywords& in) {
    const ls::any_rows hidden = in.tensor("hidden");
    const ls::linear_loss_args<Space> args{NOT_PACKED(weight),
                                           .product = in.cast<ls::product_function>("product"),
                                           FIELD(tokens),
                                           FIELD(logprobs),
                                           .entropy = in.tensor("scored_entropy"),
                                           FIELD(grad_hidden),
                                           NOT_PACKED(grad_weight),
                                           FIELD(temperature),
                                           FIELD(soft_cap),
                                           FIELD(workspace_bytes),
                                           FIELD(most_live_tokens),
                                           FIELD(name),
                                           NOT_PACKED(bias),
                                           FIELD(logit_scale),
                                           NOT_PACKED(grad_bias),
                                           FIELD(kept)};
    ls::policy_loss_args<Space> loss = read_policy_loss<Space>(in);
    loss_call<Exec, ls::policy_stats> call(in);
    loss.stats = call.stats;
    ls::linear_loss(call.exec, hidden, args, loss, call.site);
    call.finish_with_loss();
  });
}

}  // namespace binding
