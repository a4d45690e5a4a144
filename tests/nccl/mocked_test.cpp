// Other versions of NCCL, and calls that block behind a stuck stream.
#include "nccl/gpu_jobs.hpp"
#include "nccl/mocks.hpp"

namespace {

/// Rank 0 has work that never ends, and then a call of that kind blocks. Rank 1 fails the job.
bool aborts_despite(blocked kind) {
  const scoped_variable hanging("GPUSIM_NCCL_FAIL", "1:2:hang");
  const shared_array<std::atomic<bool>> has_blocked(1);
  return passes(2, [&](ls::cuda_executor& exec, ls::communicator& comm) {
    const auto values = gpu_of<float>({1, 1, 1, 1});
    const auto reduce = [&] { ls::all_reduce(exec, comm, values.view()); };
    reduce();
    exec.synchronize();
    reduce();
    if (comm.rank() == 1) {
      if (kind != blocked::driver) reduce();
      while (!has_blocked[0]) sleep_for(1e-3);
      return comm.abort("enough");
    }
    mocks().has_blocked = &has_blocked[0];
    mocks().blocks = kind;
    const auto failure = thrown_by<ls::peer_failure>([&] {
      if (kind != blocked::driver) reduce();
      exec.synchronize();
    });
    EXPECT_SAYS(failure, "enough");
    EXPECT(mocks().was_aborted && !mocks().gave_up);
  });
}

/// What each of two ranks on GPU 0 is told. The stand-in refuses them, as old versions do.
void share_a_gpu(const char* version, const char* allowed, const char* words) {
  const scoped_variable loaded("GPUSIM_NCCL_VERSION", version);
  const scoped_variable asked("NCCL_MULTI_RANK_GPU_ENABLE", allowed);
  CHECK_NOTHROW(over_processes::run(2, [&](ls::communicator& comm) {
    EXPECT_SAYS(thrown_by<ls::error>([&] { ls::nccl::attach(comm, {.device = 0}); }), words);
  }));
}

}  // namespace

TEST_SUITE("mocked") {
  TEST_CASE("no launch stays in the thread's group") {
    CHECK(passes(2, [](ls::cuda_executor& exec, ls::communicator& comm) {
      EXPECT(!has_stale_group());
      const auto one = gpu_of<float>({1});
      ls::all_reduce(exec, comm, one.view());
      EXPECT(!has_stale_group());
      EXPECT(one.read(exec) == numbers{2});
    }));
  }

  TEST_CASE("only on 2.18 does an abort wait for a communicator that is still starting") {
    for (const bool is_old : {true, false}) {
      const scoped_variable loaded("GPUSIM_NCCL_VERSION", is_old ? "21806" : "21903");
      const auto body = [&](ls::communicator& comm) {
        mocks().polls_to_start = 3;
        EXPECT_SAYS(thrown_by<std::runtime_error>([&] { ls::nccl::attach(comm); }), "interrupted");
        EXPECT(mocks().was_aborted && mocks().was_aborted_while_starting != is_old);
      };
      ls::communicator_options options = test_options();
      options.while_waiting = [] {
        if (has_stale_group()) throw std::runtime_error("interrupted");  // NCCL is starting.
      };
      CHECK(all_succeed(launch(new_job_name(), 1, body, options)));
    }
  }

  TEST_CASE("a blocked event record does not keep out the abort") {
    CHECK(aborts_despite(blocked::event_record));
  }

  TEST_CASE("a blocked launch does not keep out the abort") {
    CHECK(aborts_despite(blocked::nccl_launch));
  }

  TEST_CASE("a held driver does not keep out the abort") { CHECK(aborts_despite(blocked::driver)); }

  TEST_CASE("a call has a deadline while its event cannot be recorded") {
    const gpu_body body = [](ls::cuda_executor& exec, ls::communicator& comm) {
      const auto one = gpu_of<float>({1});
      mocks().blocks = blocked::event_record;
      const auto late = thrown_by<ls::timeout_error>([&] {
        ls::all_reduce(exec, comm, one.view());
        exec.synchronize();
      });
      EXPECT_SAYS(late, "did not end within 3 s");
    };
    CHECK(passes(1, body, {.timeout = 3}));
  }

  TEST_CASE("a capture takes its own allocations, but no host memory") {
    CHECK(passes(1, [](ls::cuda_executor& exec, auto&) {
      const auto out = gpu_of<int>({7, 7});
      const auto copy = [&](const void* from) {
        const ls::device_view<const int, ax::flat> source(static_cast<const int*>(from), 2);
        ls::all_gather(exec, ls::local, source, {.out = out.view()});
      };
      const int on_host[2] = {};
      void* block = nullptr;
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t replay = nullptr;
      EXPECT(cudaStreamBeginCapture(exec.stream(), cudaStreamCaptureModeGlobal) == cudaSuccess);
      EXPECT(cudaMallocAsync(&block, 8, exec.stream()) == cudaSuccess);
      mocks().unmapped = block;
      EXPECT(cudaMemsetAsync(block, 0xff, 8, exec.stream()) == cudaSuccess);
      copy(block);
      EXPECT_SAYS(thrown_by<ls::argument_error>([&] { copy(on_host); }), "host or freed memory");
      EXPECT(cudaFreeAsync(block, exec.stream()) == cudaSuccess);
      EXPECT(cudaStreamEndCapture(exec.stream(), &graph) == cudaSuccess);
      EXPECT(cudaGraphInstantiate(&replay, graph, 0) == cudaSuccess);
      EXPECT(cudaGraphLaunch(replay, exec.stream()) == cudaSuccess);
      EXPECT(out.read(exec) == numbers{-1, -1});
      EXPECT_SAYS(thrown_by<ls::argument_error>([&] { copy(block); }), "host or freed memory");
    }));
  }

  TEST_CASE("ranks may share a GPU where NCCL allows it") {
    share_a_gpu("23004", "1", "NCCL cannot start");
    share_a_gpu("23004", "0", "ranks 0 and 1 both use GPU");
    share_a_gpu("22907", "1", "this is NCCL 2.29; load 2.30");
  }
}
