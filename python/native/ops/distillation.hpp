// The divergences between a student and a teacher.
#pragma once

#include <lockstep/rl/full_divergence.hpp>
#include <lockstep/rl/linear_divergence.hpp>
#include <lockstep/rl/top_k_divergence.hpp>

#include "../keywords.hpp"

namespace binding {

template <class Exec, class Space = typename Exec::space>
void add_distillation(op_table& ops) {
  ops.add("full_divergence", [](keywords& in) {
    const ls::any_rows logits = in.tensor("logits");
    const ls::full_divergence_args<Space> args{
        FIELD(teacher_logits), FIELD(mask), FIELD(divergence), FIELD(grad_divergence),
        FIELD(grad),           FIELD(beta), FIELD(temperature)};
    const local_call<Exec> call(in);
    ls::full_divergence(call.exec, logits, args, call.site);
  });

  ops.add("top_k_divergence", [](keywords& in) {
    const ls::top_k_divergence_args<Space> args{
        FIELD(logprobs),   FIELD(teacher_logprobs), FIELD(tokens), FIELD(mask),
        FIELD(divergence), FIELD(grad_divergence),  FIELD(grad),   FIELD(beta)};
    const local_call<Exec> call(in);
    ls::top_k_divergence(call.exec, args, call.site);
  });

  ops.add("linear_divergence", [](keywords& in) {
    const ls::any_rows hidden = in.tensor("hidden");
    const ls::linear_divergence_args<Space> args{
        NOT_PACKED(weight),
        FIELD(teacher_hidden),
        NOT_PACKED(teacher_weight),
        .product = in.cast<ls::product_function>("product"),
        FIELD(mask),
        FIELD(divergence),
        FIELD(grad_divergence),
        FIELD(grad_hidden),
        NOT_PACKED(grad_weight),
        NOT_PACKED(grad_bias),
        FIELD(beta),
        FIELD(temperature),
        NOT_PACKED(bias),
        FIELD(logit_scale),
        FIELD(soft_cap),
        NOT_PACKED(teacher_bias),
        FIELD(teacher_logit_scale),
        FIELD(teacher_soft_cap),
        FIELD(workspace_bytes),
        FIELD(most_live_tokens)};
    const local_call<Exec> call(in);
    ls::linear_divergence(call.exec, hidden, args, call.site);
  });
}

}  // namespace binding
