// Weight updates over NCCL. Two trainers have GPUs 0 and 1, and each worker is a process.
#include "nccl/gpu_jobs.hpp"
#include "train/rollouts.hpp"

namespace {

constexpr std::size_t elements = 3001;

/// One element in 100 depends on the version.
numbers weights_of(int64_t version) {
  numbers values(elements);
  for (std::size_t at = 0; at < elements; ++at)
    values[at] = at % 100 == 0 ? static_cast<double>(version) : static_cast<double>(at % 251);
  return values;
}

/// Checks each version that it gets, until the trainers end.
child_process start_worker(const ls::rollout_worker_options& options, int gpu,
                           const char* fault = nullptr) {
  return child_process([&] {
    if (fault != nullptr) ::setenv("GPUSIM_NCCL_FAIL", fault, 1);
    EXPECT(cudaSetDevice(gpu) == cudaSuccess);
    ls::cuda_executor exec = executor_on_new_stream();
    const auto served = gpu_of<ls::bf16>(numbers(elements));
    ls::rollout_worker worker(exec, {{"w", served.view()}}, options);
    ls::nccl::attach(worker);
    int64_t last = 0;
    while (const auto event = worker.receive()) {
      EXPECT(event->kind != event_kind::trainers_lost);
      if (event->kind == event_kind::trainers_ended) break;
      if (event->kind == event_kind::lost) ::unsetenv("GPUSIM_NCCL_FAIL");
      if (event->kind != event_kind::updated) continue;
      last = *event->version;
      EXPECT(served.read(exec) == weights_of(last));
    }
    EXPECT(last == 2);
  });
}

/// Each trainer holds half. `steps` gets a function that publishes a version.
template <class Steps>
bool train(const ls::worker_pool_options& options, int workers, const Steps& steps) {
  return passes(2, [&](ls::cuda_executor& exec, ls::communicator& comm) {
    const auto begin = static_cast<int64_t>(elements / 2) * comm.rank();
    const auto own = gpu_of<float>(numbers(elements / 2 + ls::detail::to_size(comm.rank())));
    ls::worker_pool pool(exec, comm, {{"w", own.view(), {elements}, {begin}}}, options);
    ls::nccl::attach(pool);
    for (int each = 0; comm.rank() == 0 && each < workers; ++each) await(pool, event_kind::joined);
    steps(pool, comm, [&](int64_t version) {
      const numbers all = weights_of(version);
      const std::vector<float> values(all.begin() + begin, all.end());
      exec.synchronize();
      EXPECT(cudaMemcpy(own.data(), values.data(),
                        sizeof(float) * ls::detail::to_size(own.view().size()),
                        cudaMemcpyDefault) == cudaSuccess);
      EXPECT(cudaDeviceSynchronize() == cudaSuccess);
      return pool.publish({.version = version});
    });
    const auto one = gpu_of<float>({1});
    ls::all_reduce(exec, comm, one.view(), {.op = ls::op::sum});
    EXPECT(one.read(exec) == numbers{2});
  });
}

}  // namespace

TEST_SUITE_BEGIN("workers");

TEST_CASE("whole updates and deltas reach other GPUs by NCCL, and rank 0's own by shared memory") {
  const ls::rollout_address address = new_address();
  std::vector<child_process> workers;
  workers.push_back(start_worker({.address = address, .id = 0}, 0));
  workers.push_back(start_worker({.address = address, .id = 1, .shared_memory = false}, 2));
  workers.push_back(start_worker({.address = address, .id = 2, .staged = true}, 3));
  CHECK(train({.address = address, .deltas = true, .bucket_bytes = 5000}, 3,
              [](ls::worker_pool& pool, ls::communicator& comm, const auto& publish) {
                const ls::publish_result whole = publish(1);
                const ls::publish_result delta = publish(2);
                EXPECT(whole.updated == ids{0, 1, 2} && delta.updated == whole.updated);
                EXPECT(delta.bytes < whole.bytes / 20);
                if (comm.rank() != 0) return;
                for (const ls::worker_status& each : pool.workers())
                  EXPECT(each.transport == (each.id == 0 ? "shared memory" : "NCCL"));
              }));
  CHECK(all_succeed(std::move(workers)));
}

TEST_CASE("a worker whose NCCL dies, hangs or fails is lost alone, and can return") {
  for (const std::string fault : {"1:2:kill", "1:2:hang", "1:0:system"}) {
    CAPTURE(fault);
    const bool returns = fault != "1:2:kill";
    const ls::rollout_address address = new_address();
    child_process victim = start_worker({.address = address, .id = 0}, 2, fault.c_str());
    child_process other = start_worker({.address = address, .id = 1}, 3);
    CHECK(train({.address = address, .timeout = fault == "1:2:hang" ? 3 : 60, .bucket_bytes = 5000},
                2, [&](ls::worker_pool& pool, ls::communicator& comm, const auto& publish) {
                  const ls::publish_result first = publish(1);
                  EXPECT(first.updated == ids{1} && first.lost.size() == 1);
                  EXPECT(says(first.lost[0].reason, returns ? "version 1" : "its process ended"));
                  if (comm.rank() == 0) await(pool, event_kind::lost);
                  if (comm.rank() == 0 && returns) await(pool, event_kind::joined);
                  EXPECT(publish(2).updated == (returns ? ids{0, 1} : ids{1}));
                }));
    CHECK(other.succeeds());
    CHECK(victim.succeeds() == returns);
  }
}

TEST_SUITE_END();
