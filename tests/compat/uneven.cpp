// Three ranks that hold 0, 1 and 2 rows.
#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <vector>

#include "expect.hpp"

namespace ls = lockstep;
namespace ax = ls::axis;

namespace {

void share_rows(ls::communicator& comm) {
  ls::cpu_executor exec({.threads = 1});
  const auto scope = comm.scope("rollout", 3);
  ls::require_equal(comm, {.name = "step", .value = 3});
  const auto steps = ls::minibatches(comm, {.rows = comm.rank(), .size = 1});
  expect("minibatches", static_cast<double>(steps.size()), 2);

  ls::tensor<float, ax::batch, ax::seq> rows(comm.rank(), 1 + comm.rank());
  for (float& each : rows) each = static_cast<float>(comm.rank());
  const auto padded = ls::pad_to_common(exec, comm, rows, {.axis = ax::seq{}, .pad_value = -1});
  const ls::row_plan plan = ls::balance_by_count(comm, comm.rank());
  const auto own = ls::rebalance_rows(exec, comm, padded, {.plan = plan});
  expect("a rebalanced row's end", own(0, 2), comm.rank() == 0 ? -1 : 2);
  expect("a gathered row", ls::gather_rows(exec, comm, own).rows(2, 0), 2);

  const auto metrics =
      ls::reduce_metrics(comm, {{.name = "rank", .value = comm.rank(), .weight = comm.rank()}});
  expect("a weighted metric", metrics.at("rank").value, 5.0 / 3);
}

void share_gradients(ls::communicator& comm) {
  ls::cpu_executor exec({.threads = 1});
  ls::communicator even = ls::split(comm, {.color = comm.rank() % 2, .name = "parity"});
  expect("a subgroup's size", even.size(), comm.rank() == 1 ? 1 : 2);

  ls::tensor<float, ax::feature> weight(1);
  ls::tensor<ls::bf16, ax::feature> bias(1);
  weight(0) = 1;
  bias(0) = ls::bf16(comm.rank() == 0 ? 4 : 0);
  const std::vector<ls::any_view> gradients{weight, bias};
  const ls::coalesced_plan plan(comm, gradients, {.bucket_bytes = 1 << 20});
  ls::all_reduce_coalesced_async(exec, comm, plan).wait();
  expect("the norm", ls::clip_gradient_norm(exec, comm, {.replicated = gradients, .max_norm = 1}),
         5);

  ls::tensor<float, ax::rank, ax::feature> all(3, 1);
  ls::all_gather_coalesced(exec, comm, {weight}, {.out = {all}});
  expect("a clipped gradient", all(2, 0), 0.6);
}

void catch_errors() {
  std::int64_t sequence = 0;
  try {
    ls::run_threads(2, [](ls::communicator& comm) {
      ls::require_equal(comm, {.name = "step", .value = comm.rank()});
    });
  } catch (const ls::collective_mismatch& cause) {
    sequence = cause.sequence;
  }
  expect("the mismatched call", static_cast<double>(sequence), 1);

  std::int64_t bound = 0;
  ls::cpu_executor exec;
  ls::tensor<std::int32_t, ax::batch, ax::seq> ids(1, 1);
  ids(0, 0) = 9;
  try {
    static_cast<void>(ls::bound_indices(exec, {.indices = ids, .bound = 9, .name = "wpe"}));
  } catch (const ls::index_error& cause) {
    if (cause.table == "wpe" && cause.value == 9) bound = cause.bound;
  }
  expect("the bound", static_cast<double>(bound), 9);
}

}  // namespace

int main() {  // NOLINT(misc-use-internal-linkage)
  ls::run_threads(3, share_rows, {.timeout = 60});
  ls::run_threads(3, share_gradients);
  catch_errors();
  return 0;
}
