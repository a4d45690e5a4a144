// One GRPO step on a GPU, with its collectives over NCCL, as a file of a trainer would hold it.
#include <lockstep/nccl.cuh>
#include <vector>

namespace ls = lockstep;
namespace ax = ls::axis;
using per_token = ls::device_view<float, ax::batch, ax::seq>;

struct rollouts {
  ls::device_view<ls::bf16, ax::batch, ax::seq, ax::vocab> logits;
  ls::device_view<const std::int64_t, ax::batch, ax::seq> ids;
  ls::device_view<const bool, ax::batch, ax::seq> mask;
  ls::device_view<const std::int64_t, ax::batch> prompt_ids;
  ls::device_view<float, ax::batch> scores, advantages;
  per_token old_logprobs, ref_logprobs, logprobs, grad_logprobs;
};

ls::communicator join() { return ls::nccl::connect(); }

double grpo_step(cudaStream_t stream, ls::communicator& comm, const rollouts& batch,
                 const std::vector<ls::any_view>& gradients) {
  ls::cuda_executor exec(stream);
  ls::group_advantages(
      exec, comm,
      {.scores = batch.scores, .groups = batch.prompt_ids, .advantages = batch.advantages});
  const auto count = ls::count_tokens(exec, comm, {.mask = batch.mask});
  ls::policy_stats stats(exec);
  ls::token_logprobs(exec, batch.logits,
                     {.tokens = batch.ids, .mask = batch.mask, .logprobs = batch.logprobs});
  ls::policy_loss(exec, {.logprobs = batch.logprobs,
                         .old_logprobs = batch.old_logprobs,
                         .advantages = batch.advantages,
                         .mask = batch.mask,
                         .normalizer = count,
                         .grad = batch.grad_logprobs,
                         .stats = stats,
                         .ref_logprobs = batch.ref_logprobs,
                         .kl_weight = 0.04});
  ls::token_logprobs_grad(exec, batch.logits,
                          {.tokens = batch.ids,
                           .mask = batch.mask,
                           .grad_logprobs = batch.grad_logprobs,
                           .grad = batch.logits});
  const double loss = ls::reduce_stats(exec, comm, stats).loss;
  ls::all_reduce_coalesced(exec, comm, gradients);
  ls::clip_gradient_norm(exec, comm, {.replicated = gradients, .max_norm = 1});
  return loss;
}
