// The math along the vocabulary, beyond plain log-probs.
#pragma once

#include <lockstep/embed/sharded_embed.hpp>
#include <lockstep/rl/full_kl.hpp>
#include <lockstep/rl/linear_logprobs.hpp>
#include <lockstep/rl/sample_tokens.hpp>
#include <lockstep/rl/sharded_logprobs.hpp>
#include <lockstep/rl/soft_cap.hpp>

#include "options.hpp"

namespace binding {

struct own_shard {
  group& ranks;
  ls::vocab_shard entries;
};

inline std::optional<ls::vocab_shard> entries_of(const own_shard* shard) {
  return shard == nullptr ? std::nullopt : std::optional(shard->entries);
}

struct multiplier {
  ls::product_function function;
};

template <class Exec>
void full_kl(const context& call, const operand& logits, const operand& ref_logits,
             const operand& mask, const operand& kl, const operand& grad_kl, const operand& grad,
             double temperature) {
  const ls::full_kl_args<typename Exec::space> args{.ref_logits = ref_logits,
                                                    .mask = mask,
                                                    .kl = kl,
                                                    .grad_kl = grad_kl,
                                                    .grad = grad,
                                                    .temperature = temperature};
  ls::full_kl(call.executor<Exec>(), logits, args, call.site());
}

template <class Exec>
void soft_cap(const context& call, const operand& logits, const operand& mask, const operand& out,
              double cap) {
  const ls::soft_cap_args<typename Exec::space> args{.mask = mask, .out = out, .cap = cap};
  ls::soft_cap(call.executor<Exec>(), logits, args, call.site());
}

template <class Exec>
void soft_cap_grad(const context& call, const operand& capped, const operand& mask,
                   const operand& grad_out, const operand& grad, double cap) {
  const ls::soft_cap_grad_args<typename Exec::space> args{
      .mask = mask, .grad_out = grad_out, .grad = grad, .cap = cap};
  ls::soft_cap_grad(call.executor<Exec>(), capped, args, call.site());
}

template <class Exec>
void sample_tokens(const context& call, const operand& logits, const operand& row_ids,
                   const operand& mask, const operand& tokens, const operand& logprobs,
                   const operand& filtered_logprobs, std::uint64_t seed, std::int64_t step,
                   const operand& steps, double temperature, optional_index top_k, double top_p,
                   double min_p, bool greedy) {
  const ls::sample_tokens_args<typename Exec::space> args{.row_ids = row_ids,
                                                          .mask = mask,
                                                          .tokens = tokens,
                                                          .logprobs = logprobs,
                                                          .filtered_logprobs = filtered_logprobs,
                                                          .seed = seed,
                                                          .step = step,
                                                          .steps = steps,
                                                          .temperature = temperature,
                                                          .top_k = top_k,
                                                          .top_p = top_p,
                                                          .min_p = min_p,
                                                          .greedy = greedy};
  ls::sample_tokens(call.executor<Exec>(), logits, args, call.site());
}

template <class Exec>
void linear_logprobs(const context& call, const operand& hidden, const operand& weight,
                     const multiplier& product, const operand& tokens, const operand& mask,
                     const operand& logprobs, const operand& entropy, const operand& logsumexp,
                     double temperature, optional_index ignore_index, limit cap,
                     std::int64_t workspace_bytes, optional_index most_live_tokens,
                     const own_shard* shard, const std::string& name, const std::string& label) {
  group alone;
  const auto scope = (shard == nullptr ? alone : shard->ranks).open_scope();
  const ls::linear_logprobs_args<typename Exec::space> args{.weight = weight.values,
                                                            .product = product.function,
                                                            .tokens = tokens,
                                                            .mask = mask,
                                                            .logprobs = logprobs,
                                                            .entropy = entropy,
                                                            .logsumexp = logsumexp,
                                                            .temperature = temperature,
                                                            .ignore_index = ignore_index,
                                                            .soft_cap = cap,
                                                            .workspace_bytes = workspace_bytes,
                                                            .most_live_tokens = most_live_tokens,
                                                            .shard = entries_of(shard),
                                                            .name = name,
                                                            .label = label};
  ls::linear_logprobs(call.executor<Exec>(), hidden, args, call.site());
}

template <class Exec>
void linear_logprobs_grad(const context& call, const operand& hidden, const operand& weight,
                          const multiplier& product, const operand& tokens, const operand& mask,
                          const operand& grad_logprobs, const operand& grad_entropy,
                          const operand& logsumexp, const operand& entropy,
                          const operand& grad_hidden, const operand& grad_weight,
                          double temperature, optional_index ignore_index, limit cap,
                          std::int64_t workspace_bytes, optional_index most_live_tokens,
                          const own_shard* shard, const std::string& name) {
  const ls::linear_logprobs_grad_args<typename Exec::space> args{
      .weight = weight.values,
      .product = product.function,
      .tokens = tokens,
      .mask = mask,
      .grad_logprobs = grad_logprobs,
      .grad_entropy = grad_entropy,
      .saved_logsumexp = logsumexp,
      .saved_entropy = entropy,
      .grad_hidden = grad_hidden,
      .grad_weight = grad_weight.present ? std::optional(grad_weight.values) : std::nullopt,
      .temperature = temperature,
      .ignore_index = ignore_index,
      .soft_cap = cap,
      .workspace_bytes = workspace_bytes,
      .most_live_tokens = most_live_tokens,
      .shard = entries_of(shard),
      .name = name};
  ls::linear_logprobs_grad(call.executor<Exec>(), hidden, args, call.site());
}

template <class Exec>
void sharded_logprobs(const context& call, const operand& logits, const own_shard& shard,
                      const operand& tokens, const operand& mask, const operand& logprobs,
                      const operand& entropy, const operand& logsumexp, double temperature,
                      optional_index ignore_index, const std::string& name,
                      const std::string& label) {
  const auto scope = shard.ranks.open_scope();
  const ls::sharded_logprobs_args<typename Exec::space> args{.shard = shard.entries,
                                                             .tokens = tokens,
                                                             .mask = mask,
                                                             .logprobs = logprobs,
                                                             .entropy = entropy,
                                                             .logsumexp = logsumexp,
                                                             .temperature = temperature,
                                                             .ignore_index = ignore_index,
                                                             .name = name,
                                                             .label = label};
  ls::sharded_logprobs(call.executor<Exec>(), logits, args, call.site());
}

template <class Exec>
void sharded_logprobs_grad(const context& call, const operand& logits, const own_shard& shard,
                           const operand& tokens, const operand& mask, const operand& grad_logprobs,
                           const operand& grad_entropy, const operand& logsumexp,
                           const operand& entropy, const operand& grad, double temperature,
                           optional_index ignore_index) {
  const ls::sharded_logprobs_grad_args<typename Exec::space> args{.shard = shard.entries,
                                                                  .tokens = tokens,
                                                                  .mask = mask,
                                                                  .grad_logprobs = grad_logprobs,
                                                                  .grad_entropy = grad_entropy,
                                                                  .saved_logsumexp = logsumexp,
                                                                  .saved_entropy = entropy,
                                                                  .grad = grad,
                                                                  .temperature = temperature,
                                                                  .ignore_index = ignore_index};
  ls::sharded_logprobs_grad(call.executor<Exec>(), logits, args, call.site());
}

template <class Exec>
void sharded_embed(const context& call, const operand& table, const own_shard& shard,
                   const operand& indices, const operand& mask, const operand& out,
                   const std::string& name, const std::string& label) {
  const auto scope = shard.ranks.open_scope();
  const ls::sharded_embed_args<typename Exec::space> args{.shard = shard.entries,
                                                          .indices = indices,
                                                          .mask = mask,
                                                          .out = out,
                                                          .name = name,
                                                          .label = label};
  ls::sharded_embed(call.executor<Exec>(), table.values, args, call.site());
}

template <class Exec>
void sharded_embed_grad(const context& call, const operand& grad_table, const own_shard& shard,
                        const operand& indices, const operand& mask, const operand& grad_out,
                        optional_index padding_index, const std::string& name) {
  const ls::sharded_embed_grad_args<typename Exec::space> args{.shard = shard.entries,
                                                               .indices = indices,
                                                               .mask = mask,
                                                               .grad_out = grad_out,
                                                               .padding_index = padding_index,
                                                               .name = name};
  ls::sharded_embed_grad(call.executor<Exec>(), grad_table.values, args, call.site());
}

}  // namespace binding
