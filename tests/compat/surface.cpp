// The fixed surface: outside programs are written against these names, call shapes and field
// orders.
#include <cmath>
#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <vector>

#include "expect.hpp"

namespace ls = lockstep;
namespace ax = ls::axis;

namespace {

int line_of_caller(ls::call_site site = {}) { return site.line; }

void step(ls::communicator& comm) {
  ls::cpu_executor exec;
  const ls::cpu_executor single({.threads = 1});
  const int b = 1 + comm.rank();
  const std::size_t t = 3;
  using per_token = ls::tensor<float, ax::batch, ax::seq>;

  const std::vector<ls::bf16> zeros(static_cast<std::size_t>(b) * (t + 1) * 50304, ls::bf16(0));
  const ls::bf16* pointer = zeros.data();
  ls::view<const ls::bf16, ax::batch, ax::seq, ax::vocab> padded(pointer, b, t + 1, 50304);
  auto logits = padded.slice(ax::seq{}, 0, t).slice(ax::vocab{}, 0, 50257);
  ls::tensor<float, ax::batch, ax::seq> logprobs(b, t);

  ls::tensor<float, ax::position, ax::feature> table(1024, 8);
  ls::tensor<float, ax::batch, ax::seq, ax::feature> hidden(b, t, 8);
  ls::tensor<std::int64_t, ax::batch, ax::seq> ids(b, t);
  ls::tensor<bool, ax::batch, ax::seq> mask(b, t);
  per_token rewards(b, t);
  per_token values(b, t);
  per_token advantages(b, t);
  per_token returns(b, t);
  per_token entropy(b, t);
  per_token grad(b, t);
  table(0, 7) = 5;
  for (int row = 0; row < b; ++row) mask(row, 0) = mask(row, 1) = true;
  for (int row = 0; row < b; ++row) rewards(row, 1) = 1;

  ls::embed(exec, table, {.indices = ids, .out = hidden, .name = "critic.wpe"});
  ls::gae(exec, {.rewards = rewards,
                 .values = values,
                 .mask = mask,
                 .advantages = advantages,
                 .returns = returns,
                 .gamma = 1,
                 .lambda = 0.95});
  ls::whiten(exec, comm, {.values = advantages, .mask = mask, .out = advantages});

  auto count = ls::count_tokens(exec, comm, {.mask = mask});
  ls::policy_stats stats(exec);
  ls::token_logprobs(
      exec, logits,
      {.tokens = ids, .mask = mask, .logprobs = logprobs, .entropy = entropy, .temperature = 0.9});
  const per_token old_logprobs = logprobs;
  ls::policy_loss(exec, {.logprobs = logprobs,
                         .old_logprobs = old_logprobs,
                         .advantages = advantages,
                         .mask = mask,
                         .normalizer = count,
                         .grad = grad,
                         .stats = stats,
                         .clip_low = 0.2,
                         .clip_high = 0.2});
  double loss = ls::reduce_stats(exec, comm, stats).loss;

  ls::tensor<ls::bf16, ax::position, ax::feature> rope_cache(5, 3);
  ls::tensor<float, ax::feature> running_mean(3);
  ls::tensor<std::int64_t> step_count;
  running_mean(2) = static_cast<float>(comm.rank());
  step_count() = 7;
  std::vector<ls::any_view> buffers{rope_cache, running_mean, step_count};
  ls::all_reduce_coalesced(exec, comm, buffers, {.op = ls::op::mean});
  ls::tensor<float, ax::batch, ax::seq> first_returns(1, t);
  first_returns(0, 0) = returns(0, 0);
  ls::all_reduce(exec, comm, first_returns, {.op = ls::op::sum});
  ls::barrier(comm);

  // Three rows of advantages (0.95, 1), whitened over six tokens.
  const double whitened = 0.025 / std::sqrt(6 * 0.025 * 0.025 / 5 + 1e-8);
  expect("a wrapper's call site", line_of_caller(), __LINE__);
  expect("threads", single.threads(), 1);
  expect("hidden", hidden(0, 2, 7), 5);
  expect("advantage", advantages(0, 1), whitened);
  expect("logprob", logprobs.data()[0], -std::log(50257));
  expect("entropy", entropy(0, 1), std::log(50257));
  expect("grad", grad(0, 1), -whitened / 6);
  expect("loss", loss, 0);
  expect("mean", running_mean(2), 0.5);
  expect("step count", static_cast<double>(step_count()), 7);
  expect("summed return", first_returns(0, 0), 1.9);
}

}  // namespace

int main() {  // NOLINT(misc-use-internal-linkage)
  ls::run_processes(2, step);
  ls::run_threads(2, [&](ls::communicator& comm) { step(comm); });
  return 0;
}
