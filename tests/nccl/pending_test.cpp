// Asynchronous calls on a device. The host's compiler builds this file, as it may any that holds a
// `pending`.
#include <chrono>
#include <cmath>
#include <thread>

#include "nccl/gpu_jobs.hpp"

namespace {

/// A second stream, and a 1 on each rank.
struct overlap {
  /// NCCL's first call waits for the other ranks' streams, so it is made here.
  explicit overlap(ls::communicator& comm) {
    ls::all_reduce(side, comm, one.view(), {.op = ls::op::max});
    side.synchronize();
  }

  ls::cuda_executor side = executor_on_new_stream();
  on_gpu<float> one = gpu_of<float>({1});
};

void check_host_waits(ls::cuda_executor& exec, ls::communicator& comm) {
  const double ranks = comm.size();
  overlap with(comm);
  gate first(with.side);
  const ls::pending call = ls::all_reduce_async(with.side, comm, with.one.view());
  EXPECT(!call.is_done());
  first.open_soon();
  call.wait();
  EXPECT(call.is_done() && with.one.read(exec) == numbers{ranks});

  gate second(with.side);
  {
    const ls::pending dropped = ls::all_reduce_coalesced_async(with.side, comm, {with.one.view()});
    second.open_soon();
  }
  EXPECT(cudaStreamQuery(with.side.stream()) == cudaSuccess);
  EXPECT(with.one.read(exec) == numbers{ranks * ranks});
}

void copy_on(const ls::cuda_executor& exec, const on_gpu<float>& to, const on_gpu<float>& from) {
  EXPECT(cudaMemcpyAsync(to.data(), from.data(), sizeof(float), cudaMemcpyDefault, exec.stream()) ==
         cudaSuccess);
}

void check_stream_waits(ls::cuda_executor& exec, ls::communicator& comm) {
  overlap with(comm);
  const auto copy = gpu_of<float>({0});
  gate closed(with.side);
  ls::all_reduce_async(with.side, comm, with.one.view()).wait_on(exec);
  // Neither that nor the destructor has waited on the host.
  EXPECT(cudaStreamQuery(with.side.stream()) == cudaErrorNotReady);
  copy_on(exec, copy, with.one);
  closed.open_soon();
  EXPECT(copy.read(exec) == numbers{1.0 * comm.size()});
}

void check_graphs(ls::cuda_executor& exec, ls::communicator& comm) {
  overlap with(comm);
  const auto copy = gpu_of<float>({0});
  cudaEvent_t forked = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  EXPECT(cudaEventCreateWithFlags(&forked, cudaEventDisableTiming) == cudaSuccess);
  const ls::pending earlier = ls::all_reduce_async(with.side, comm, with.one.view());

  EXPECT(cudaStreamBeginCapture(exec.stream(), cudaStreamCaptureModeGlobal) == cudaSuccess);
  earlier.wait_on(exec);
  EXPECT(earlier.is_done());
  ls::all_reduce_async(exec, comm, with.one.view()).wait();
  EXPECT(cudaEventRecord(forked, exec.stream()) == cudaSuccess);
  EXPECT(cudaStreamWaitEvent(with.side.stream(), forked) == cudaSuccess);
  const ls::pending captured = ls::all_reduce_async(with.side, comm, with.one.view());
  EXPECT(captured.is_done());
  captured.wait_on(exec);
  copy_on(exec, copy, with.one);
  EXPECT(cudaStreamEndCapture(exec.stream(), &graph) == cudaSuccess);

  EXPECT(cudaGraphInstantiate(&replay, graph) == cudaSuccess);
  for (const int sums : {3, 5}) {
    EXPECT(cudaGraphLaunch(replay, exec.stream()) == cudaSuccess);
    EXPECT(copy.read(exec) == numbers{std::pow(comm.size(), sums)});
  }
  EXPECT_SAYS(thrown_by<ls::argument_error>([&] { captured.wait_on(exec); }), "capture has ended");
  EXPECT(cudaGraphExecDestroy(replay) == cudaSuccess && cudaGraphDestroy(graph) == cudaSuccess);
}

/// A packed bucket of bf16, and a lone tensor that is sent where it lies.
void check_scatter_and_gather(ls::cuda_executor& exec, ls::communicator& comm) {
  const double rank = comm.rank();
  const auto small = gpu_of<ls::bf16>({rank, 1, 2, 3, 4, 5, 6, 7}, 1);
  const auto large = gpu_of<float>({rank, 1, 2, 3, 4, 5});
  const auto parts = gpu_of<ls::bf16>({0, 0, 0, 0});
  const auto piece = [](const auto& of, int begin, int end) -> ls::any_view {
    return of.view().slice(ax::flat{}, begin, end);
  };
  const std::vector wholes = {piece(small, 0, 2), piece(large, 0, 6), piece(small, 2, 8)};
  const std::vector shards = {
      piece(parts, 0, 1), piece(large, 3 * comm.rank(), 3 * comm.rank() + 3), piece(parts, 1, 4)};
  ls::reduce_scatter_coalesced_async(exec, comm, wholes, {.out = shards}).wait_on(exec);
  ls::all_gather_coalesced_async(exec, comm, shards, {.out = wholes}).wait();
  EXPECT(small.read(exec) == numbers{1, 2, 4, 6, 8, 10, 12, 14});
  EXPECT(large.read(exec) == numbers{1, 2, 4, 6, 8, 10});
  ls::broadcast_async(exec, comm, parts.view(), {.root = 1}).wait();
  EXPECT(parts.read(exec) == numbers{2, 10, 12, 14});
}

/// Runs two ranks, of which rank 1's first call goes wrong inside NCCL. `body` is rank 0's.
bool ends_well_after(const char* how, const std::function<void(ls::pending&)>& body) {
  const scoped_variable failing("GPUSIM_NCCL_FAIL", ls::detail::text("1:1:", how).c_str());
  const auto rank = [&](ls::communicator& comm) {
    ls::cuda_executor side = executor_on_new_stream();
    const auto one = gpu_of<float>({1});
    ls::pending call = ls::all_reduce_async(side, comm, one.view());
    if (comm.rank() == 0) return body(call);
    call.wait();
  };
  return launch_on_gpus(2, rank, {.timeout = how == std::string("hang") ? 3 : 120})[0].succeeds();
}

}  // namespace

TEST_SUITE("one_gpu") {
  TEST_CASE("a pending call follows its stream in a world of one, with NCCL or without") {
    for (const auto check : {check_host_waits, check_stream_waits, check_graphs}) {
      CHECK(passes(1, check));
      CHECK(passes(1, [&](ls::cuda_executor& exec, auto&) { check(exec, ls::local); }));
    }
  }

  TEST_CASE("wait_on waits on the host for a call or an executor there, and throws a refusal") {
    CHECK(passes(1, [](ls::cuda_executor& exec, ls::communicator& comm) {
      ls::cpu_executor cpu;
      overlap with(comm);
      gate closed(with.side);
      const ls::pending on_device = ls::all_reduce_async(with.side, comm, with.one.view());
      closed.open_soon();
      on_device.wait_on(cpu);
      EXPECT(on_device.is_done());
      flat<> here(1);
      const ls::pending on_host = ls::all_reduce_async(cpu, comm, here);
      on_host.wait_on(exec);
      EXPECT(on_host.is_done());
      const ls::pending refused = ls::all_reduce_async(with.side, comm, ls::any_view(here));
      EXPECT_SAYS(thrown_by<ls::argument_error>([&] { refused.wait_on(exec); }), "in host memory");
    }));
  }
}

TEST_SUITE("three_gpus") {
  TEST_CASE("wait and the destructor wait for the device") { CHECK(passes(2, check_host_waits)); }
  TEST_CASE("a stream waits for a call without the host") { CHECK(passes(2, check_stream_waits)); }
  TEST_CASE("asynchronous calls are captured and joined") { CHECK(passes(2, check_graphs)); }
  TEST_CASE("lists are scattered and gathered") { CHECK(passes(2, check_scatter_and_gather)); }
}

TEST_SUITE("stand_in") {
  TEST_CASE("wait has the communicator's deadline, and throws each time") {
    CHECK(ends_well_after("hang", [](ls::pending& call) {
      // Whichever rank's deadline comes first reports it.
      for (int again = 0; again < 2; ++again)
        EXPECT_SAYS(thrown_by<ls::error>([&] { call.wait(); }), "did not end within 3 s");
    }));
  }

  TEST_CASE("a peer's death ends a poll of is_done, and comes from wait") {
    CHECK(ends_well_after("kill", [](ls::pending& call) {
      while (!call.is_done()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      EXPECT(thrown_by<ls::peer_failure>([&] { call.wait(); }).rank == 1);
    }));
  }

  TEST_CASE("an executor that waits for a failed call throws its error") {
    CHECK(ends_well_after("hang", [](ls::pending& call) {
      ls::cuda_executor exec = executor_on_new_stream();
      call.wait_on(exec);
      EXPECT_SAYS(thrown_by<ls::error>([&] { exec.synchronize(); }), "did not end within 3 s");
    }));
  }

  TEST_CASE("a fault on the GPU comes from wait, and reaches the other ranks") {
    const scoped_variable quiet("GPUSIM_QUIET", "1");
    CHECK(passes(1, [](ls::cuda_executor& exec, auto&) {
      const auto one = gpu_of<float>({1});
      const ls::device_view<float, ax::flat> too_long(one.data(), 4096);
      const ls::pending call =
          ls::all_reduce_async(exec, ls::local, too_long, {.op = ls::op::logical_or});
      EXPECT(thrown_by<ls::cuda_error>([&] { call.wait(); }).status == cudaErrorIllegalAddress);
    }));
    CHECK(passes(2, [](ls::cuda_executor& exec, ls::communicator& comm) {
      const auto held = gpu_of<float>(numbers(comm.rank() == 0 ? 4096 : 4, 1));
      const ls::pending call =
          ls::all_reduce_async(exec, comm, ls::device_view<float, ax::flat>(held.data(), 4096));
      const auto failure = thrown_by<ls::error>([&] { call.wait(); });
      EXPECT_SAYS(failure, comm.rank() == 0 ? "rank 1" : "illegal");
    }));
  }

  TEST_CASE("an error that only the destructor met comes from the run function") {
    const scoped_variable failing("GPUSIM_NCCL_FAIL", "1:1:hang");
    const auto rank = [](ls::communicator& comm) {
      EXPECT(cudaSetDevice(comm.rank()) == cudaSuccess);
      ls::nccl::attach(comm);
      ls::cuda_executor side = executor_on_new_stream();
      const auto one = gpu_of<float>({1});
      const ls::pending dropped = ls::all_reduce_async(side, comm, one.view());
    };
    CHECK_REFUSED(ls::timeout_error, over_processes::run(2, rank, {.timeout = 3}),
                  "did not end within 3 s");
  }
}
