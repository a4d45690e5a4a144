// Averaging each micro-batch's mean loss makes the result depend on the number of ranks and
// micro-batches. In lockstep the loss and every token's gradient keep their bits under any split.
#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <lockstep/lockstep.hpp>
#include <random>
#include <string>
#include <vector>

#include "expect.hpp"

namespace ls = lockstep;
namespace ax = ls::axis;

namespace {

constexpr int rows = 24;
constexpr int columns = 100;
using per_token = ls::tensor<float, ax::batch, ax::seq>;

struct rollouts {
  rollouts() {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column <= row * 37 % columns; ++column) {
        mask(row, column) = true;
        old_logprobs(row, column) = normal(random) / 2 - 3;
        logprobs(row, column) = old_logprobs(row, column) + normal(random) / 4;
        advantages(row, column) = normal(random) + static_cast<float>(column) / 20;
      }
    }
  }
  ls::tensor<bool, ax::batch, ax::seq> mask{rows, columns};
  per_token logprobs{rows, columns};
  per_token old_logprobs{rows, columns};
  per_token advantages{rows, columns};
};

struct outcome {
  double loss = 0;
  double mean_of_means = 0;  ///< What a trainer gets by averaging over micro-batches.
  per_token grad{rows, columns};
};

/// Rank r takes rows `bounds[r]` to `bounds[r + 1]`. The ranks are threads, and share the tensors.
outcome policy_step(const std::vector<int>& bounds, int micro_batch_rows) {
  rollouts all;
  outcome result;
  ls::run_threads(bounds.size() - 1, [&](ls::communicator& comm) {
    ls::cpu_executor exec;
    int first = bounds.begin()[comm.rank()];
    const int end = bounds.begin()[comm.rank() + 1];
    int last = end;
    const auto part = [&](auto& whole) { return whole.slice(ax::batch{}, first, last); };
    ls::whiten(
        exec, comm,
        {.values = part(all.advantages), .mask = part(all.mask), .out = part(all.advantages)});
    const auto count = ls::count_tokens(exec, comm, {.mask = part(all.mask)});

    ls::policy_stats stats(exec);
    ls::tensor<double, ax::flat> sum_and_count_of_means(2);
    for (; first < end; first = last) {
      last = std::min(first + micro_batch_rows, end);
      ls::policy_stats own(exec);
      ls::policy_loss(exec, {.logprobs = part(all.logprobs),
                             .old_logprobs = part(all.old_logprobs),
                             .advantages = part(all.advantages),
                             .mask = part(all.mask),
                             .normalizer = count,
                             .grad = part(result.grad),
                             .stats = own});
      stats.merge(own);
      const auto share = ls::reduce_stats(exec, ls::local, own);
      sum_and_count_of_means(0) +=
          share.loss * static_cast<double>(count.tokens()) / static_cast<double>(share.tokens);
      sum_and_count_of_means(1) += 1;
    }
    const double loss = ls::reduce_stats(exec, comm, stats).loss;
    ls::all_reduce(exec, comm, sum_and_count_of_means);
    if (comm.rank() != 0) return;
    result.loss = loss;
    result.mean_of_means = sum_and_count_of_means(0) / sum_and_count_of_means(1);
  });
  return result;
}

void show() {
  const outcome whole = policy_step({0, rows}, rows);
  expect(whole.loss != 0 && std::ranges::max(whole.grad) > 0, "a loss and a gradient to compare");
  const auto compare = [&](const std::vector<int>& bounds, int micro_batch_rows) {
    const outcome split = policy_step(bounds, micro_batch_rows);
    std::string shares;
    for (std::size_t i = 1; i < bounds.size(); ++i) {
      shares += std::to_string(bounds[i] - bounds[i - 1]) + ' ';
    }
    std::printf("%-14s %11d %15.6f   %a\n", shares.c_str(), micro_batch_rows, split.mean_of_means,
                split.loss);
    const auto bits = [](float value) { return std::bit_cast<std::uint32_t>(value); };
    expect(split.loss == whole.loss, "the same loss");
    expect(std::ranges::equal(split.grad, whole.grad, {}, bits, bits), "the same gradients");
  };
  std::printf("rows by rank   micro-batch   mean of means   lockstep's loss\n");
  compare({0, rows}, rows);
  compare({0, rows}, 5);
  compare({0, 12, rows}, 4);
  compare({0, 1, 20, rows}, 7);
  compare({0, 0, 9, 9, rows}, 1);
  std::printf("The loss and every token's gradient have the same bits in each split.\n");
}

}  // namespace

int main() { return exit_status_of(show); }
