// The calls that index by token: log-probs, embeddings, and the preflight that guards them.
#pragma once

#include <lockstep/embed/embed.hpp>
#include <lockstep/embed/position_ids.hpp>
#include <lockstep/embed/preflight.hpp>
#include <lockstep/rl/logprobs.hpp>
#include <vector>

#include "../keywords.hpp"

namespace binding {

template <class Exec, class Space = typename Exec::space>
void add_lookups(op_table& ops) {
  ops.add("token_logprobs", [](keywords& in) {
    const ls::any_rows logits = in.tensor("logits");
    const ls::token_logprobs_args<Space> args{
        FIELD(tokens),    FIELD(mask),        FIELD(logprobs),     FIELD(entropy),
        FIELD(logsumexp), FIELD(temperature), FIELD(ignore_index), FIELD(refuse_non_finite),
        FIELD(name),      FIELD(kept)};
    const local_call<Exec> call(in);
    ls::token_logprobs(call.exec, logits, args, call.site);
  });

  ops.add("token_logprobs_grad", [](keywords& in) {
    const ls::any_rows logits = in.tensor("logits");
    const ls::token_logprobs_grad_args<Space> args{
        FIELD(tokens),          FIELD(mask),          FIELD(grad_logprobs), FIELD(grad_entropy),
        FIELD(saved_logsumexp), FIELD(saved_entropy), FIELD(grad),          FIELD(temperature),
        FIELD(ignore_index),    FIELD(kept)};
    const local_call<Exec> call(in);
    ls::token_logprobs_grad(call.exec, logits, args, call.site);
  });

  ops.add("embed", [](keywords& in) {
    const ls::any_view table = in.view("table");
    const ls::embed_args<Space> args{FIELD(indices), FIELD(mask), FIELD(out), FIELD(name)};
    const local_call<Exec> call(in);
    ls::embed(call.exec, table, args, call.site);
  });

  ops.add("embed_grad", [](keywords& in) {
    const ls::any_view grad_table = in.view("grad_table");
    const ls::embed_grad_args<Space> args{FIELD(indices), FIELD(mask), FIELD(grad_out),
                                          FIELD(padding_index), FIELD(name)};
    const local_call<Exec> call(in);
    ls::embed_grad(call.exec, grad_table, args, call.site);
  });

  ops.add("position_ids", [](keywords& in) {
    const ls::position_ids_args<Space> args{FIELD(mask), FIELD(positions), FIELD(pad_value),
                                            FIELD(documents)};
    const local_call<Exec> call(in);
    ls::position_ids(call.exec, args, call.site);
  });

  ops.add("preflight", [](keywords& in) {
    const auto models = in.cast<std::vector<ls::model_limits>>("models");
    const ls::preflight_args<Space> args{FIELD(tokens), FIELD(mask), FIELD(new_tokens)};
    const local_call<Exec> call(in);
    return ls::preflight(call.exec, models, args, call.site);
  });
}

}  // namespace binding
