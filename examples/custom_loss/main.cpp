// A loss of one's own: PPO with a smooth penalty in the place of the clip. The functor is all that
// is written; masking, the gradient, SIMD and the mean over all ranks come from `custom_loss`. In a
// .cu file the same functor runs on a `cuda_executor`.
#include <cmath>
#include <cstdio>
#include <lockstep/comm/run_threads.hpp>
#include <lockstep/rl/custom_loss.hpp>
#include <lockstep/tensor/tensor.hpp>

namespace ls = lockstep;
namespace ax = ls::axis;

namespace {

/// -A r + |A| (r - 1)^2 / (2 epsilon), which is least where the clip would begin.
struct penalised_ratio {
  float epsilon;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& logprob, const X& old_logprob, const X& advantage) const {
    const X ratio = exp(logprob - old_logprob);
    return -advantage * ratio + abs(advantage) * (ratio - 1) * (ratio - 1) / (2 * epsilon);
  }
};

void train(ls::communicator& comm) {
  ls::cpu_executor exec;
  const int rows = 2 + comm.rank();  // The ranks need not be even.
  const int steps = 8;
  ls::tensor<float, ax::batch, ax::seq> logprobs(rows, steps);
  const ls::tensor<float, ax::batch, ax::seq> old_logprobs(rows, steps);
  ls::tensor<float, ax::batch, ax::seq> grad(rows, steps);
  ls::tensor<bool, ax::batch, ax::seq> mask(rows, steps);
  ls::tensor<float, ax::batch> advantages(rows);
  for (int row = 0; row < rows; ++row) {
    advantages(row) = row % 2 == 0 ? 1 : -1;
    for (int step = 0; step < steps - row; ++step) mask(row, step) = true;
  }

  const ls::token_count count = ls::count_tokens(exec, comm, {.mask = mask});
  for (int update = 0; update <= 40; ++update) {
    ls::loss_stats stats(exec);
    ls::custom_loss(exec, penalised_ratio{.epsilon = 0.2F},
                    {.input = logprobs,
                     .others = {old_logprobs, advantages},
                     .mask = mask,
                     .normalizer = count,
                     .grad = grad,
                     .stats = stats});
    const double loss = ls::reduce_stats(exec, comm, stats).loss;
    if (comm.rank() == 0 && update % 10 == 0) {
      std::printf("update %2d: loss %.4f, ratio %.3f where A > 0 and %.3f where A < 0\n", update,
                  loss, std::exp(logprobs(0, 0)), std::exp(logprobs(1, 0)));
    }
    for (std::int64_t at = 0; at < grad.size(); ++at) logprobs.data()[at] -= 3 * grad.data()[at];
  }
}

}  // namespace

int main() try { ls::run_threads(2, train); } catch (const std::exception& cause) {
  std::fprintf(stderr, "%s\n", cause.what());
  return 1;
}
