// Two ranks each sample one answer to a shared prompt, and take a step of GRPO.
#include <cmath>
#include <cstdint>
#include <lockstep/lockstep.hpp>

#include "expect.hpp"

namespace ls = lockstep;
namespace ax = ls::axis;

namespace {

using per_token = ls::tensor<float, ax::batch, ax::seq>;
using per_row = ls::tensor<float, ax::batch>;

struct squared_error {
  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& value, const X& target) const {
    return (value - target) * (value - target);
  }
};

void grpo(ls::communicator& comm) {
  ls::cpu_executor exec({.threads = 1});
  ls::tensor<float, ax::batch, ax::vocab> logits(1, 4);
  logits(0, 2) = 30;
  ls::tensor<std::int64_t, ax::batch> ids(1);
  ls::tensor<std::int64_t, ax::batch> next(1);
  ls::sample_tokens(exec, logits,
                    {.row_ids = ids, .tokens = next, .seed = 7, .step = 0, .top_p = 0.9});
  expect("the sampled token", static_cast<double>(next(0)), 2);

  ls::tensor<std::int64_t, ax::batch, ax::seq> response(1, 3);
  response(0, 1) = next(0);
  ls::tensor<bool, ax::batch, ax::seq> mask(1, 3);
  ls::response_mask(exec, {.tokens = response, .end_tokens = {2, 3}, .mask = mask});

  per_row scores(1);
  scores(0) = comm.rank() == 0 ? 1.0F : 3.0F;
  per_row advantages(1);
  ls::group_advantages(
      exec, comm,
      {.scores = scores, .groups = ids, .advantages = advantages, .scale = ls::group_scale::none});
  expect("the advantage", advantages(0), scores(0) - 2);

  const per_token logprobs(1, 3);
  per_token reference(1, 3);
  reference(0, 0) = reference(0, 1) = 1;
  per_token grad(1, 3);
  const auto count = ls::count_tokens(exec, comm, {.mask = mask});
  ls::policy_stats stats(exec);
  ls::policy_loss(exec, {.logprobs = logprobs,
                         .old_logprobs = logprobs,
                         .advantages = advantages,
                         .mask = mask,
                         .normalizer = count,
                         .grad = grad,
                         .stats = stats,
                         .ref_logprobs = reference,
                         .kl_weight = 0.5});
  const ls::policy_summary summary = ls::reduce_stats(exec, comm, stats);
  expect("the tokens", static_cast<double>(summary.tokens), 4);
  expect("the KL", summary.kl_per_token, std::exp(1) - 2);
  expect("the loss", summary.loss, (std::exp(1) - 2) / 2);
  expect("the gradient", grad(0, 0), (-advantages(0) + (1 - std::exp(1)) / 2) / 4);

  ls::loss_stats own(exec);
  ls::custom_loss(exec, squared_error{},
                  {.input = logprobs,
                   .others = {reference},
                   .mask = mask,
                   .normalizer = count,
                   .grad = grad,
                   .stats = own});
  expect("a loss of one's own", ls::reduce_stats(exec, comm, own).loss, 1);
  expect("its gradient", grad(0, 1), -0.5);

  const per_row zero(1);
  ls::preference_stats pairs(exec);
  ls::dpo_loss(exec, {.chosen = scores,
                      .rejected = zero,
                      .ref_chosen = zero,
                      .ref_rejected = zero,
                      .normalizer = ls::count_rows(comm, 1),
                      .stats = pairs,
                      .beta = 1});
  expect("DPO's loss", ls::reduce_stats(exec, comm, pairs).loss,
         (std::log1p(std::exp(-1)) + std::log1p(std::exp(-3))) / 2);
}

}  // namespace

int main() {  // NOLINT(misc-use-internal-linkage)
  ls::run_threads(2, grpo);
  return 0;
}
