// The other calls on logits, the fused output layer, and sharded vocabularies.
#pragma once

#include <cstdint>
#include <lockstep/embed/sharded_embed.hpp>
#include <lockstep/rl/full_kl.hpp>
#include <lockstep/rl/linear_logprobs.hpp>
#include <lockstep/rl/logprobs_at.hpp>
#include <lockstep/rl/sample_tokens.hpp>
#include <lockstep/rl/sharded_logprobs.hpp>
#include <lockstep/rl/soft_cap.hpp>

#include "../keywords.hpp"

namespace binding {

template <class Exec, class Space = typename Exec::space>
void add_vocabulary(op_table& ops) {
  ops.add("full_kl", [](keywords& in) {
    const ls::any_rows logits = in.tensor("logits");
    const ls::full_kl_args<Space> args{FIELD(ref_logits), FIELD(mask), FIELD(kl),
                                       FIELD(grad_kl),    FIELD(grad), FIELD(temperature)};
    const local_call<Exec> call(in);
    ls::full_kl(call.exec, logits, args, call.site);
  });

  ops.add("soft_cap", [](keywords& in) {
    const ls::any_rows logits = in.tensor("logits");
    const ls::soft_cap_args<Space> args{FIELD(mask), FIELD(out), FIELD(cap)};
    const local_call<Exec> call(in);
    ls::soft_cap(call.exec, logits, args, call.site);
  });

  ops.add("soft_cap_grad", [](keywords& in) {
    const ls::any_rows capped = in.tensor("capped");
    const ls::soft_cap_grad_args<Space> args{FIELD(mask), FIELD(grad_out), FIELD(grad), FIELD(cap)};
    const local_call<Exec> call(in);
    ls::soft_cap_grad(call.exec, capped, args, call.site);
  });

  ops.add("sample_tokens", [](keywords& in) {
    const ls::any_rows logits = in.tensor("logits");
    const ls::sample_tokens_args<Space> args{FIELD(row_ids),
                                             FIELD(mask),
                                             FIELD(tokens),
                                             FIELD(logprobs),
                                             FIELD(filtered_logprobs),
                                             .seed = in.cast<std::uint64_t>("seed"),
                                             FIELD(step),
                                             FIELD(steps),
                                             FIELD(temperature),
                                             FIELD(top_k),
                                             FIELD(top_p),
                                             FIELD(min_p),
                                             FIELD(greedy),
                                             NOT_PACKED(kept),
                                             NOT_PACKED(kept_counts),
                                             FIELD(refuse_overflow),
                                             NOT_PACKED(prompt_tokens),
                                             NOT_PACKED(prompt_mask),
                                             NOT_PACKED(output_tokens),
                                             NOT_PACKED(output_mask),
                                             FIELD(repetition_penalty),
                                             FIELD(frequency_penalty),
                                             FIELD(presence_penalty)};
    const local_call<Exec> call(in);
    ls::sample_tokens(call.exec, logits, args, call.site);
  });

  ops.add("linear_logprobs", [](keywords& in) {
    const ls::any_rows hidden = in.tensor("hidden");
    const ls::linear_logprobs_args<Space> args{
        NOT_PACKED(weight),     .product = in.cast<ls::product_function>("product"),
        FIELD(tokens),          FIELD(mask),
        FIELD(logprobs),        FIELD(entropy),
        FIELD(logsumexp),       FIELD(temperature),
        FIELD(ignore_index),    FIELD(soft_cap),
        FIELD(workspace_bytes), FIELD(most_live_tokens),
        FIELD(shard),           FIELD(name),
        FIELD(label),           NOT_PACKED(bias),
        FIELD(logit_scale),     FIELD(kept)};
    const collective_call<Exec> call(in);
    ls::linear_logprobs(call.exec, hidden, args, call.site);
  });

  ops.add("linear_logprobs_grad", [](keywords& in) {
    const ls::any_rows hidden = in.tensor("hidden");
    const ls::linear_logprobs_grad_args<Space> args{
        NOT_PACKED(weight),
        .product = in.cast<ls::product_function>("product"),
        FIELD(tokens),
        FIELD(mask),
        FIELD(grad_logprobs),
        FIELD(grad_entropy),
        FIELD(saved_logsumexp),
        FIELD(saved_entropy),
        FIELD(grad_hidden),
        NOT_PACKED(grad_weight),
        FIELD(temperature),
        FIELD(ignore_index),
        FIELD(soft_cap),
        FIELD(workspace_bytes),
        FIELD(most_live_tokens),
        FIELD(shard),
        FIELD(name),
        NOT_PACKED(bias),
        FIELD(logit_scale),
        NOT_PACKED(grad_bias),
        FIELD(kept)};
    const local_call<Exec> call(in);
    ls::linear_logprobs_grad(call.exec, hidden, args, call.site);
  });

  ops.add("sharded_logprobs", [](keywords& in) {
    const ls::any_rows logits = in.tensor("logits");
    const ls::sharded_logprobs_args<Space> args{
        FIELD(shard),     FIELD(tokens),      FIELD(mask),         FIELD(logprobs), FIELD(entropy),
        FIELD(logsumexp), FIELD(temperature), FIELD(ignore_index), FIELD(label),    FIELD(kept)};
    const collective_call<Exec> call(in);
    ls::sharded_logprobs(call.exec, logits, args, call.site);
  });

  ops.add("sharded_logprobs_grad", [](keywords& in) {
    const ls::any_rows logits = in.tensor("logits");
    const ls::sharded_logprobs_grad_args<Space> args{
        FIELD(shard),        FIELD(tokens),          FIELD(mask),          FIELD(grad_logprobs),
        FIELD(grad_entropy), FIELD(saved_logsumexp), FIELD(saved_entropy), FIELD(grad),
        FIELD(temperature),  FIELD(ignore_index),    FIELD(kept)};
    const local_call<Exec> call(in);
    ls::sharded_logprobs_grad(call.exec, logits, args, call.site);
  });

  ops.add("logprobs_at", [](keywords& in) {
    const ls::any_rows logits = in.tensor("logits");
    const ls::logprobs_at_args<Space> args{FIELD(tokens),    FIELD(mask),        FIELD(logprobs),
                                           FIELD(logsumexp), FIELD(temperature), FIELD(shard),
                                           FIELD(name),      FIELD(label)};
    const collective_call<Exec> call(in);
    ls::logprobs_at(call.exec, logits, args, call.site);
  });

  ops.add("logprobs_at_grad", [](keywords& in) {
    const ls::any_rows logits = in.tensor("logits");
    const ls::logprobs_at_grad_args<Space> args{
        FIELD(tokens), FIELD(mask),        FIELD(grad_logprobs), FIELD(saved_logsumexp),
        FIELD(grad),   FIELD(temperature), FIELD(shard),         FIELD(name)};
    const local_call<Exec> call(in);
    ls::logprobs_at_grad(call.exec, logits, args, call.site);
  });

  ops.add("linear_logprobs_at", [](keywords& in) {
    const ls::any_rows hidden = in.tensor("hidden");
    const ls::linear_logprobs_at_args<Space> args{
        NOT_PACKED(weight),     .product = in.cast<ls::product_function>("product"),
        FIELD(tokens),          FIELD(mask),
        FIELD(logprobs),        FIELD(logsumexp),
        FIELD(temperature),     FIELD(soft_cap),
        FIELD(workspace_bytes), FIELD(most_live_tokens),
        FIELD(shard),           FIELD(name),
        FIELD(label),           NOT_PACKED(bias),
        FIELD(logit_scale)};
    const collective_call<Exec> call(in);
    ls::linear_logprobs_at(call.exec, hidden, args, call.site);
  });

  ops.add("linear_logprobs_at_grad", [](keywords& in) {
    const ls::any_rows hidden = in.tensor("hidden");
    const ls::linear_logprobs_at_grad_args<Space> args{
        NOT_PACKED(weight),     .product = in.cast<ls::product_function>("product"),
        FIELD(tokens),          FIELD(mask),
        FIELD(grad_logprobs),   FIELD(saved_logsumexp),
        FIELD(grad_hidden),     NOT_PACKED(grad_weight),
        FIELD(temperature),     FIELD(soft_cap),
        FIELD(workspace_bytes), FIELD(most_live_tokens),
        FIELD(shard),           FIELD(name),
        NOT_PACKED(bias),       FIELD(logit_scale),
        NOT_PACKED(grad_bias)};
    const local_call<Exec> call(in);
    ls::linear_logprobs_at_grad(call.exec, hidden, args, call.site);
  });

  ops.add("sharded_embed", [](keywords& in) {
    const ls::any_view table = in.view("table");
    const ls::sharded_embed_args<Space> args{FIELD(shard), FIELD(indices), FIELD(mask),
                                             FIELD(out),   FIELD(name),    FIELD(label)};
    const collective_call<Exec> call(in);
    ls::sharded_embed(call.exec, table, args, call.site);
  });

  ops.add("sharded_embed_grad", [](keywords& in) {
    const ls::any_view grad_table = in.view("grad_table");
    const ls::sharded_embed_grad_args<Space> args{FIELD(shard),         FIELD(indices),
                                                  FIELD(mask),          FIELD(grad_out),
                                                  FIELD(padding_index), FIELD(name)};
    const local_call<Exec> call(in);
    ls::sharded_embed_grad(call.exec, grad_table, args, call.site);
  });
}

}  // namespace binding
