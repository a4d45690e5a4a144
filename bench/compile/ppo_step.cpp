// All of one PPO step's math and collectives, as a file of a trainer would hold them.
#include <lockstep/lockstep.hpp>
#include <vector>

namespace ls = lockstep;
namespace ax = ls::axis;
using per_token = ls::view<float, ax::batch, ax::seq>;

struct rollouts {
  ls::view<ls::bf16, ax::batch, ax::seq, ax::vocab> logits;
  ls::view<const std::int64_t, ax::batch, ax::seq> ids;
  ls::view<const bool, ax::batch, ax::seq> mask;
  ls::view<const float, ax::batch> scores;
  per_token old_logprobs, ref_logprobs, old_values, values;
  per_token logprobs, advantages, returns, grad_logprobs, grad_values;
};

double ppo_step(ls::cpu_executor& exec, ls::communicator& comm, const rollouts& batch,
                const std::vector<ls::any_view>& gradients) {
  ls::kl_rewards(exec, {.logprobs = batch.old_logprobs,
                        .ref_logprobs = batch.ref_logprobs,
                        .scores = batch.scores,
                        .mask = batch.mask,
                        .rewards = batch.returns,
                        .beta = 0.05});
  ls::gae(exec, {.rewards = batch.returns,
                 .values = batch.old_values,
                 .mask = batch.mask,
                 .advantages = batch.advantages,
                 .returns = batch.returns});
  ls::whiten(exec, comm, {.values = batch.advantages, .mask = batch.mask, .out = batch.advantages});
  const auto count = ls::count_tokens(exec, comm, {.mask = batch.mask});
  ls::policy_stats policy(exec);
  ls::value_stats critic(exec);
  ls::token_logprobs(exec, batch.logits,
                     {.tokens = batch.ids, .mask = batch.mask, .logprobs = batch.logprobs});
  ls::policy_loss(exec, {.logprobs = batch.logprobs,
                         .old_logprobs = batch.old_logprobs,
                         .advantages = batch.advantages,
                         .mask = batch.mask,
                         .normalizer = count,
                         .grad = batch.grad_logprobs,
                         .stats = policy});
  ls::value_loss(exec, {.values = batch.values,
                        .old_values = batch.old_values,
                        .returns = batch.returns,
                        .mask = batch.mask,
                        .normalizer = count,
                        .grad = batch.grad_values,
                        .stats = critic});
  ls::token_logprobs_grad(exec, batch.logits,
                          {.tokens = batch.ids,
                           .mask = batch.mask,
                           .grad_logprobs = batch.grad_logprobs,
                           .grad = batch.logits});
  ls::all_reduce_coalesced(exec, comm, gradients);
  return ls::reduce_stats(exec, comm, policy).loss + ls::reduce_stats(exec, comm, critic).loss;
}
