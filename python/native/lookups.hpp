// The calls that index by token: log-probs, embeddings, and the preflight that guards them.
#pragma once

#include <cstdint>
#include <lockstep/embed/embed.hpp>
#include <lockstep/embed/position_ids.hpp>
#include <lockstep/embed/preflight.hpp>
#include <lockstep/rl/logprobs.hpp>
#include <vector>

#include "options.hpp"

namespace binding {

template <class Exec>
void token_logprobs(const context& call, const operand& logits, const operand& tokens,
                    const operand& mask, const operand& logprobs, const operand& entropy,
                    const operand& logsumexp, double temperature, optional_index ignore_index,
                    bool refuse_non_finite, const std::string& name) {
  const ls::token_logprobs_args<typename Exec::space> args{.tokens = tokens,
                                                           .mask = mask,
                                                           .logprobs = logprobs,
                                                           .entropy = entropy,
                                                           .logsumexp = logsumexp,
                                                           .temperature = temperature,
                                                           .ignore_index = ignore_index,
                                                           .refuse_non_finite = refuse_non_finite,
                                                           .name = name};
  ls::token_logprobs(call.executor<Exec>(), logits, args, call.site());
}

template <class Exec>
void token_logprobs_grad(const context& call, const operand& logits, const operand& tokens,
                         const operand& mask, const operand& grad_logprobs,
                         const operand& grad_entropy, const operand& logsumexp,
                         const operand& entropy, const operand& grad, double temperature,
                         optional_index ignore_index) {
  const ls::token_logprobs_grad_args<typename Exec::space> args{.tokens = tokens,
                                                                .mask = mask,
                                                                .grad_logprobs = grad_logprobs,
                                                                .grad_entropy = grad_entropy,
                                                                .saved_logsumexp = logsumexp,
                                                                .saved_entropy = entropy,
                                                                .grad = grad,
                                                                .temperature = temperature,
                                                                .ignore_index = ignore_index};
  ls::token_logprobs_grad(call.executor<Exec>(), logits, args, call.site());
}

template <class Exec>
void embed(const context& call, const operand& table, const operand& indices, const operand& mask,
           const operand& out, const std::string& name) {
  ls::embed(call.executor<Exec>(), table.values,
            {.indices = indices, .mask = mask, .out = out, .name = name}, call.site());
}

template <class Exec>
void embed_grad(const context& call, const operand& grad_table, const operand& indices,
                const operand& mask, const operand& grad_out, optional_index padding_index,
                const std::string& name) {
  ls::embed_grad(call.executor<Exec>(), grad_table.values,
                 {.indices = indices,
                  .mask = mask,
                  .grad_out = grad_out,
                  .padding_index = padding_index,
                  .name = name},
                 call.site());
}

template <class Exec>
void position_ids(const context& call, const operand& mask, const operand& positions,
                  optional_index pad_value) {
  ls::position_ids(call.executor<Exec>(),
                   {.mask = mask, .positions = positions, .pad_value = pad_value}, call.site());
}

template <class Exec>
ls::preflight_report preflight(const context& call,
                               const std::vector<const ls::model_limits*>& models,
                               const operand& tokens, const operand& mask,
                               std::int64_t new_tokens) {
  std::vector<ls::model_limits> limits;
  limits.reserve(models.size());
  for (const ls::model_limits* model : models) limits.push_back(*model);
  return ls::preflight(call.executor<Exec>(), limits,
                       {.tokens = tokens, .mask = mask, .new_tokens = new_tokens}, call.site());
}

}  // namespace binding
