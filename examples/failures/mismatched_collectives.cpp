// The ranks drop different numbers of empty responses, and whiten once for each micro-batch. So one
// enters `whiten` while the other has gone on to gather scores. Unchecked, the job would hang.
#include <iostream>
#include <lockstep/lockstep.hpp>

#include "expect.hpp"

namespace ls = lockstep;
namespace ax = ls::axis;

namespace {

struct rollouts {
  explicit rollouts(int rows) : advantages(rows, 4), mask(rows, 4), scores(rows) {
    for (bool& live : mask) live = true;
  }
  ls::tensor<float, ax::batch, ax::seq> advantages;
  ls::tensor<bool, ax::batch, ax::seq> mask;
  ls::tensor<float, ax::batch> scores;
};

void whiten_each_micro_batch(ls::communicator& comm) {
  ls::cpu_executor exec;
  rollouts kept(comm.rank() == 0 ? 2 : 1);
  const auto scope = comm.scope("step", 7);
  // Every rank gets the error, and at once.
  const auto mismatch = error_from<ls::collective_mismatch>([&] {
    for (int row = 0; row < kept.scores.size(); ++row) {
      const auto values = kept.advantages.slice(ax::batch{}, row, row + 1);
      const auto mask = kept.mask.slice(ax::batch{}, row, row + 1);
      ls::whiten(exec, comm, {.values = values, .mask = mask, .out = values});
    }
    static_cast<void>(ls::gather_rows(exec, comm, kept.scores));
  });
  if (comm.rank() == 0) std::cout << mismatch.what() << "\n\n";
  expect(mismatch.calls.at(0).starts_with("whiten"), "rank 0 to be in whiten");
  expect(mismatch.calls.at(1).starts_with("gather_rows"), "rank 1 to be in gather_rows");
}

/// The remedy: one call on all of a rank's rows, even if it has none.
void whiten_once(ls::communicator& comm) {
  ls::cpu_executor exec;
  rollouts kept(comm.rank() == 0 ? 2 : 0);
  ls::whiten(exec, comm, {.values = kept.advantages, .mask = kept.mask, .out = kept.advantages});
  const auto counts = ls::gather_rows(exec, comm, kept.scores).counts;
  expect(counts.at(0) == 2 && counts.at(1) == 0, "each rank's number of rows");
  if (comm.rank() != 0) return;
  std::cout << "With whiten outside the loop, ranks with " << counts[0] << " and " << counts[1]
            << " rows finish together.\n";
}

}  // namespace

int main() {
  return exit_status_of([] {
    ls::run_processes(2, whiten_each_micro_batch);
    ls::run_processes(2, whiten_once);
  });
}
