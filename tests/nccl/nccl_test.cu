// Each rank is a forked process with a GPU of its own.
#undef LOCKSTEP_TEST_ON_CUDA  // The tests' shared helpers stay on the host here.

#include <limits>
#include <lockstep/nccl.cuh>

#include "comm/jobs.hpp"
#include "comm/scenario.cpp"  // NOLINT(bugprone-suspicious-include): here it runs on a GPU.
#include "launch/loopback_job.hpp"
#include "nccl/gpu_jobs.hpp"

namespace {

/// For the conformance suite and the fault matrix.
int ranks_to_try() { return read_number({"test", {}}, "LOCKSTEP_TEST_RANKS", 2, 8).value_or(3); }

void conform(int ranks) {
  for (const auto& check : ls::conformance_checks<ls::cuda_executor>()) {
    if (ranks < check.needs.ranks) continue;
    INFO(text(check.name, ", on ", ranks, " ranks"));
    // The deadline is for joining too, and NCCL may be slow to start.
    ls::communicator_options options = check.options;
    options.timeout = std::max(5.0, double{*options.timeout});
    CHECK(passes(ranks, check.run, options));
  }
}

void sum_ones(ls::cuda_executor& exec, ls::communicator& comm) {
  const auto ones = gpu_of<float>({1, 1, 1});
  ls::all_reduce(exec, comm, ones.view());
  EXPECT(ones.read(exec) == numbers(3, comm.size()));
}

/// Captures `body`, replays it once, and returns the size of its graph.
std::size_t nodes_of(ls::cuda_executor& exec, const std::function<void()>& body) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  std::size_t nodes = 0;
  EXPECT(cudaStreamBeginCapture(exec.stream(), cudaStreamCaptureModeGlobal) == cudaSuccess);
  body();
  EXPECT(cudaStreamEndCapture(exec.stream(), &graph) == cudaSuccess);
  EXPECT(cudaGraphGetNodes(graph, nullptr, &nodes) == cudaSuccess);
  EXPECT(cudaGraphInstantiate(&replay, graph) == cudaSuccess);
  EXPECT(cudaGraphLaunch(replay, exec.stream()) == cudaSuccess);
  exec.synchronize();
  EXPECT(cudaGraphExecDestroy(replay) == cudaSuccess && cudaGraphDestroy(graph) == cudaSuccess);
  return nodes;
}

/// An NCCL communicator of the program's own, as a framework would have.
ncclComm_t own_nccl(ls::communicator& comm, int rank) {
  ncclUniqueId id;
  if (comm.rank() == 0) EXPECT(ncclGetUniqueId(&id) == ncclSuccess);
  ls::cpu_executor exec;
  ls::broadcast(exec, comm, ls::view<char, ax::flat>(id.internal, sizeof id));
  ncclComm_t made = nullptr;
  EXPECT(cudaSetDevice(comm.rank()) == cudaSuccess);
  EXPECT(ncclCommInitRank(&made, comm.size(), id, rank) == ncclSuccess);
  return made;
}

/// Rank 1's first call goes wrong inside NCCL, after the ranks have agreed on it.
template <class Error>
bool survives(const char* how, double timeout, const std::function<void(const Error&)>& judge) {
  const scoped_variable failing("GPUSIM_NCCL_FAIL", text("1:1:", how).c_str());
  auto ranks = launch_on_gpus(
      3,
      [&](ls::communicator& comm) {
        ls::cuda_executor exec = executor_on_new_stream();
        if (comm.rank() == 1) {
          thrown_by<ls::error>([&] { sum_ones(exec, comm); });
        } else {
          judge(thrown_by<Error>([&] { sum_ones(exec, comm); }));
        }
        EXPECT(cudaStreamSynchronize(exec.stream()) == cudaSuccess);  // It has been aborted.
      },
      {.timeout = timeout});
  return ranks[0].succeeds() && ranks[2].succeeds() &&
         ranks[1].succeeds() == (std::string_view(how) != "kill");
}

}  // namespace

TEST_SUITE("one_gpu") {
  TEST_CASE("a world of one conforms") { conform(1); }

  TEST_CASE("what NCCL would fault on, or run out of order, is refused") {
    CHECK(passes(1, [](ls::cuda_executor& exec, ls::communicator& comm) {
      float on_host[4] = {};
      const ls::device_view<float, ax::flat> lie(on_host, 4);
      EXPECT_SAYS(thrown_by<ls::argument_error>([&] { ls::all_reduce(exec, comm, lie); }),
                  "a device view of host");
    }));
    CHECK(passes(1, [](auto&, ls::communicator& comm) {
      ls::cuda_executor exec(cudaStreamPerThread);
      EXPECT_SAYS(thrown_by<ls::argument_error>([&] { sum_ones(exec, comm); }), "PerThread");
    }));
  }

  TEST_CASE("host memory in a device view is refused without NCCL too") {
    CHECK(passes(1, [](ls::cuda_executor& exec, auto&) {
      float on_host[4] = {};
      const ls::device_view<float, ax::flat> lie(on_host, 4);
      const auto real = gpu_of<float>({1, 2, 3, 4});
      const std::function<void()> calls[] = {
          [&] { ls::all_reduce(exec, ls::local, lie, {.op = ls::op::logical_or}); },
          [&] { ls::all_reduce_coalesced(exec, ls::local, {lie}, {.op = ls::op::logical_or}); },
          [&] { ls::all_gather(exec, ls::local, real.view(), {.out = lie}); },
          [&] { ls::all_gather_coalesced(exec, ls::local, {real.view()}, {.out = {lie}}); },
          [&] { ls::all_gather_coalesced(exec, ls::local, {lie}, {.out = {real.view()}}); }};
      for (const auto& call : calls)
        EXPECT_SAYS(thrown_by<ls::argument_error>(call), "a device view of host");
      EXPECT(real.read(exec) == numbers{1, 2, 3, 4});
    }));
  }

  TEST_CASE("the gradient norm and its clipping run on the device") {
    CHECK(passes(1, [](ls::cuda_executor& exec, ls::communicator& comm) {
      const auto first = gpu_of<ls::bf16>(numbers(70'000, 0.5), 1);
      const auto second = gpu_of<double>({30, 7, 40, 7, 50});
      const int64_t extents[] = {3};
      const int64_t strides[] = {2};
      const ls::any_view strided(
          {second.data(), ls::dtype::f64, extents, strides, ls::memory_space::device, true});
      EXPECT(ls::clip_gradient_norm(exec, comm,
                                    {.sharded = {first.view(), strided}, .max_norm = 75}) == 150);
      EXPECT(first.read(exec) == numbers(70'000, 0.25));
      EXPECT(second.read(exec) == numbers{15, 7, 20, 7, 25});
      EXPECT(ls::clip_gradient_norm(exec, comm, {{first.view()}, {}, 0, {}, {strided}}) ==
             std::sqrt(70'000 / 16.0));
      EXPECT(second.read(exec) == numbers{0, 7, 0, 7, 0});
    }));
  }
}

TEST_SUITE("conformance") {
  TEST_CASE("several ranks conform") { conform(ranks_to_try()); }
}

TEST_SUITE("three_gpus") {
  TEST_CASE("reductions keep their meaning at the ends of each type") {
    CHECK(passes(3, [](ls::cuda_executor& exec, ls::communicator& comm) {
      const double me = comm.rank();
      const auto reduced = [&](const auto& values, ls::op how) {
        ls::all_reduce(exec, comm, values.view(), {.op = how});
        return values.read(exec);
      };
      for (const ls::op how : {ls::op::min, ls::op::max}) {
        const numbers got = reduced(gpu_of<ls::bf16>({me == 1 ? NAN : me, me - 1.5, -me - 1}), how);
        EXPECT(std::isnan(got[0]) && got[1] == (how == ls::op::min ? -1.5 : 0.5));
        EXPECT(got[2] == (how == ls::op::min ? -3 : -1));
      }
      const double lowest = std::numeric_limits<float>::lowest();
      EXPECT(std::abs(reduced(gpu_of<float>({lowest}), ls::op::mean)[0] / lowest - 1) < 1e-6);
      EXPECT(reduced(gpu_of<ls::f16>({65504, 0x1p-24}), ls::op::mean) == numbers{65504, 0x1p-24});
      const on_gpu<int64_t> counts(
          {INT64_MAX, INT64_MIN, -3 - comm.rank() / 2, INT64_MAX - 3 * comm.rank()});
      ls::all_reduce(exec, comm, counts.view(), {.op = ls::op::mean});
      EXPECT(counts.read<int64_t>(exec) ==
             std::vector<int64_t>{INT64_MAX, INT64_MIN, -3, INT64_MAX - 3});
    }));
  }

  TEST_CASE("widening rounds a bf16 sum once, and the ranks must agree on it") {
    const gpu_body body = [](ls::cuda_executor& exec, ls::communicator& comm) {
      const auto values = gpu_of<ls::bf16>(numbers(64, comm.rank() == 0 ? 256 : 1));
      ls::all_reduce(exec, comm, values.view());
      EXPECT(values.read(exec) == numbers(64, 258));
    };
    CHECK(passes(3, body, test_options(), {.widen = true}));
    CHECK_NOTHROW(over_processes::run(2, [](ls::communicator& comm) {
      const ls::nccl_options unlike = {.device = comm.rank(), .widen = comm.rank() == 0};
      EXPECT_SAYS(thrown_by<ls::collective_mismatch>([&] { ls::nccl::attach(comm, unlike); }),
                  "widen=0", "widen=1");
    }));
  }

  TEST_CASE("a mean is scaled by pack and unpack, and is the correctly rounded quotient") {
    const gpu_body body = [](ls::cuda_executor& exec, ls::communicator& comm) {
      const auto check = [&]<class T>(T) {
        const double largest = std::numeric_limits<T>::max();
        numbers own = {std::nan(""), comm.rank() == 1 ? -HUGE_VAL : 1,
                       comm.rank() == 1 ? largest : 0};
        numbers wanted = {NAN, -INFINITY, static_cast<T>(largest / 3)};
        for (int i = 0; i < 2998; ++i) {  // No sum of these rounds.
          own.push_back(i % 61 + (comm.rank() == 0 ? i % 3 : 0));
          wanted.push_back(static_cast<T>(i % 61 + i % 3 / 3.0));
        }
        const auto is_mean = [&](const on_gpu<T>& values) {
          return first_difference(values.read(exec), wanted, 0) == no_difference;
        };
        const auto reduce_parts = [&](const on_gpu<T>& values, ls::op how) {
          const auto part = [&](int begin, int end) {
            return values.view().slice(ax::flat{}, begin, end);
          };
          ls::all_reduce_coalesced(exec, comm, {part(0, 9), part(9, 10), part(10, 3001)},
                                   {.op = how});
        };
        const auto whole = gpu_of<T>(own, to_size(comm.rank()));
        ls::all_reduce(exec, comm, whole.view(), {.op = ls::op::mean});
        const auto parts = gpu_of<T>(own, to_size(comm.rank()));
        reduce_parts(parts, ls::op::mean);
        EXPECT(is_mean(whole) && is_mean(parts));

        // One rank packs a lone tensor, which the others send in place.
        const auto lone = gpu_of<T>({1, 7, 2, 7, 4});
        const int64_t extents[] = {3};
        const int64_t strides[] = {comm.rank() == 0 ? 2 : 1};
        const ls::any_view some(
            {lone.data(), ls::dtype_of<T>, extents, strides, ls::memory_space::device, true});
        ls::all_reduce_coalesced(exec, comm, {some}, {.op = ls::op::mean});
        EXPECT(lone.read(exec)[2] == static_cast<T>((comm.rank() == 0 ? 16 : 8) / 3.0));

        const auto nodes_for = [&](ls::op how) {
          return nodes_of(exec, [&] { reduce_parts(parts, how); });
        };
        EXPECT(nodes_for(ls::op::mean) + 2 == nodes_for(ls::op::max));
      };
      check(float{});
      check(ls::bf16{});
      check(ls::f16{});
    };
    CHECK(passes(3, body));
    CHECK(passes(3, body, test_options(), {.widen = true}));
  }

  TEST_CASE("clipping leaves its norm on the device, and replays in a graph") {
    CHECK(passes(3, [](ls::cuda_executor& exec, ls::communicator& comm) {
      const auto shard =
          gpu_of<float>(std::vector<numbers>{{3}, {}, {0, -4}}[to_size(comm.rank())]);
      const auto copy = gpu_of<ls::bf16>({12});
      const auto norm = gpu_of<double>({-1});
      nodes_of(exec, [&] {
        ls::clip_gradients(exec, comm, {{shard.view()}, {copy.view()}, 6.5, norm.view()});
      });
      EXPECT(norm.read(exec) == numbers{13} && copy.read(exec) == numbers{6});
      EXPECT(comm.rank() != 2 || shard.read(exec) == numbers{0, -2});
    }));
  }

  TEST_CASE("statistics and padding stay on the device, and replay in a graph") {
    CHECK(passes(3, [](ls::cuda_executor& exec, ls::communicator& comm) {
      const double me = comm.rank();
      const auto values = gpu_of<float>({me, me + 3, 99});
      const auto mask = gpu_of<int>({1, 1, 0});
      const auto out = gpu_of<float>({0, 0, 0});
      const auto step = [&] {
        ls::whiten(exec, comm,
                   {.values = values.row(), .mask = mask.row(), .out = out.row(), .eps = 0});
        return ls::count_tokens(exec, comm, {.mask = mask.row()});
      };
      EXPECT(step().tokens() == 6);
      // A capture refuses any copy to the host that is waited for.
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t replay = nullptr;
      EXPECT(cudaStreamBeginCapture(exec.stream(), cudaStreamCaptureModeGlobal) == cudaSuccess);
      const ls::token_count count = step();
      EXPECT(cudaStreamEndCapture(exec.stream(), &graph) == cudaSuccess);
      EXPECT(cudaGraphInstantiate(&replay, graph) == cudaSuccess);
      EXPECT(cudaMemsetAsync(out.data(), 0, 12, exec.stream()) == cudaSuccess);
      EXPECT(cudaGraphLaunch(replay, exec.stream()) == cudaSuccess);
      const double spread = std::sqrt(3.5);  // Of 0 to 5.
      EXPECT(first_difference(out.read(exec), {(me - 2.5) / spread, (me + 0.5) / spread, 0}) ==
             no_difference);
      EXPECT(count.tokens() == 6);
      EXPECT(cudaGraphExecDestroy(replay) == cudaSuccess && cudaGraphDestroy(graph) == cudaSuccess);

      const auto ragged = gpu_of<int>(numbers(to_size(comm.rank()), 7));
      const ls::any_tensor padded = ls::pad_to_common(exec, comm, ragged.view(), {.pad_value = -1});
      int last = 0;
      exec.synchronize();
      EXPECT(cudaMemcpy(&last, static_cast<const int*>(padded.any().data()) + 1, 4,
                        cudaMemcpyDefault) == cudaSuccess);
      EXPECT(last == (comm.rank() == 2 ? 7 : -1));

      const auto parts = gpu_of<float>({3, 4, 5, 6});
      const std::int64_t length = comm.rank();
      const ls::any_view waves(
          {parts.view().data(), ls::dtype::complex64, {&length, 1}, {}, ls::memory_space::device});
      const ls::any_tensor longer = ls::pad_to_common(exec, comm, waves, {.pad_value = -1});
      float found[4] = {};
      exec.synchronize();
      EXPECT(cudaMemcpy(found, longer.any().data(), sizeof found, cudaMemcpyDefault) ==
             cudaSuccess);
      EXPECT(numbers(found + 2, found + 4) == (comm.rank() == 2 ? numbers{5, 6} : numbers{-1, 0}));
    }));
  }

  TEST_CASE("a list is gathered in place, through one bucket") {
    CHECK(passes(3, [](ls::cuda_executor& exec, ls::communicator& comm) {
      // Rank r holds elements [r * n, r * n + n) of each parameter, and -1 elsewhere.
      numbers wanted;
      numbers held;
      const std::vector<int64_t> sizes = {3, 5, 1, 7, 60, 60, 60, 60, 60, 60, 2048, 2048};
      for (const int64_t size : sizes) {
        for (int64_t at = 0; at < 3 * size; ++at) {
          wanted.push_back(static_cast<double>(wanted.size()));
          held.push_back(at / size == comm.rank() ? wanted.back() : -1);
        }
      }
      const auto memory = gpu_of<float>(held);
      std::vector<ls::any_view> shards;
      std::vector<ls::any_view> outs;
      for (int64_t begin = 0; const int64_t size : sizes) {
        const int64_t own = begin + comm.rank() * size;
        shards.emplace_back(memory.view().slice(ax::flat{}, own, own + size));
        outs.emplace_back(memory.view().slice(ax::flat{}, begin, begin + 3 * size));
        begin += 3 * size;
      }
      ls::all_gather_coalesced(exec, comm, shards, {.out = outs, .bucket_bytes = 2048});
      EXPECT(memory.read(exec) == wanted);
      EXPECT(exec.workspace_bytes() <= 2048);
    }));
  }

  TEST_CASE("groups and a sharded embedding span the GPUs") {
    CHECK(passes(3, [](ls::cuda_executor& exec, ls::communicator& comm) {
      const int me = comm.rank();
      const auto scores = gpu_of<float>(numbers(to_size(me), 3.0 * me));  // 3, then 6 and 6.
      ls::group_advantages(exec, comm,
                           {.scores = ls::any_view(scores.view()),
                            .group_size = 3,
                            .advantages = ls::any_view(scores.view()),
                            .scale = ls::group_scale::none});
      EXPECT(scores.read(exec) == numbers(to_size(me), 3 * me - 5));

      const auto table = gpu_of<float>({10.0 * me, 10.0 * me + 1});
      const auto ids = gpu_of<int>({4, 1, 2});
      const auto out = gpu_of<float>({0, 0, 0});
      ls::sharded_embed(
          exec, ls::device_view<float, ax::vocab, ax::feature>(table.data(), 2, 1),
          {{comm, 2 * me, 5},
           ids.row(),
           {},
           ls::device_view<float, ax::batch, ax::seq, ax::feature>(out.data(), 1, 3, 1)});
      EXPECT(out.read(exec) == numbers{20, 1, 10});
    }));
  }

  TEST_CASE("the records of cut rows and of rollouts go from device to device") {
    CHECK(passes(3, [](ls::cuda_executor& exec, ls::communicator& comm) {
      const double me = comm.rank();
      const auto rewards = gpu_of<float>({1, 1});
      const auto mask = gpu_of<int>({1, 1});
      const auto rollouts = gpu_of<int>({me == 0 ? 0.0 : 1.0});
      const auto returns = gpu_of<float>({0, 0});
      const auto calls = [&] {
        ls::discounted_returns(exec,
                               {.rewards = rewards.row(),
                                .mask = mask.row(),
                                .returns = returns.row(),
                                .context = ls::context_shard{comm, ls::context_layout::zigzag}});
        return ls::count_rollouts(exec, comm, {mask.row(), ls::any_view(rollouts.view())});
      };
      EXPECT(calls().tokens() == 6);
      gate closed(exec);  // After that warm-up, neither call may wait for the stream.
      const auto count = calls();
      EXPECT(cudaStreamQuery(exec.stream()) == cudaErrorNotReady);
      closed.open();
      EXPECT(returns.read(exec) == numbers{6 - me, 1 + me});
      EXPECT(count.tokens() == 6 && count.rows() == 2);
    }));
  }

  TEST_CASE("one rank enters another collective: all three throw, and the processes exit") {
    CHECK(passes(3, [](ls::cuda_executor& exec, ls::communicator& comm) {
      sum_ones(exec, comm);
      const auto mine = gpu_of<float>({1});
      const auto all = gpu_of<float>({0, 0, 0});
      const auto mismatch = thrown_by<ls::collective_mismatch>([&] {
        comm.rank() == 2 ? ls::all_gather(exec, comm, mine.view(), {.out = all.view()})
                         : ls::all_reduce(exec, comm, mine.view());
      });
      EXPECT_SAYS(mismatch, "ranks 0-1: all_reduce(f32 [1], sum)", "rank 2: all_gather(f32 [1])");
      EXPECT(mine.read(exec) == numbers{1});
    }));
  }

  TEST_CASE("a host operand does not meet a device's") {
    CHECK(passes(2, [](ls::cuda_executor& exec, ls::communicator& comm) {
      ls::cpu_executor cpu;
      auto here = flat_of({1});
      const auto there = gpu_of<float>({1});
      const auto mismatch = thrown_by<ls::collective_mismatch>([&] {
        comm.rank() == 0 ? ls::all_reduce(cpu, comm, here, {.label = "x"})
                         : ls::all_reduce(exec, comm, there.view(), {.label = "x"});
      });
      EXPECT_SAYS(mismatch, "on a device");
    }));
  }

  TEST_CASE("two ranks on one GPU are named before NCCL sees them") {
    CHECK_NOTHROW(over_processes::run(3, [](ls::communicator& comm) {
      EXPECT_SAYS(
          thrown_by<ls::error>([&] { ls::nccl::attach(comm, {.device = comm.rank() % 2}); }),
          "ranks 0 and 2 both use GPU GPU-");
    }));
  }

  TEST_CASE("a program's own communicator is copied, and outlives a failure") {
    CHECK_NOTHROW(over_processes::run(2, [](ls::communicator& comm) {
      ncclComm_t theirs = own_nccl(comm, comm.rank());
      ls::nccl::attach(comm, {.copy_of = theirs});
      ls::cuda_executor exec = executor_on_new_stream();
      sum_ones(exec, comm);
      thrown_by<ls::collective_mismatch>([&] { ls::barrier(comm, {text(comm.rank())}); });
      comm.leave();
      const auto one = gpu_of<float>({1});
      EXPECT(ncclAllReduce(one.data(), one.data(), 1, ncclFloat, ncclSum, theirs, exec.stream()) ==
             ncclSuccess);
      EXPECT(cudaStreamSynchronize(exec.stream()) == cudaSuccess &&
             ncclCommDestroy(theirs) == ncclSuccess);
    }));
    CHECK_NOTHROW(over_processes::run(2, [](ls::communicator& comm) {
      ncclComm_t reversed = own_nccl(comm, 1 - comm.rank());
      EXPECT_SAYS(thrown_by<ls::error>([&] { ls::nccl::attach(comm, {.copy_of = reversed}); }),
                  "in the same order");
      EXPECT(ncclCommDestroy(reversed) == ncclSuccess);
    }));
  }

  TEST_CASE_FIXTURE(loopback_job, "two machines reduce over NCCL") {
    CHECK_NOTHROW(run(3, [](ls::communicator& comm, auto&) {
      EXPECT(cudaSetDevice(comm.rank()) == cudaSuccess);
      ls::nccl::attach(comm);
      EXPECT(comm.transport_name() == "NCCL, and the control link between 2 machines");
      ls::cuda_executor exec = executor_on_new_stream();
      sum_ones(exec, comm);
    }));
  }
}

TEST_SUITE("faults") {
  TEST_CASE("every survivor names the rank and the cause") {
    const starter on_gpus = [](int ranks, const rank_function& body, const auto& options) {
      return launch_on_gpus(ranks, body, options);
    };
    for (int kind = 0; kind < fault_count; ++kind) {
      const scenario plan{300 + kind, start::launched, ranks_to_try(), static_cast<fault>(kind)};
      const verdict found = play(plan, on_gpus);
      CHECK(found.complaints == std::string());
      MESSAGE(text(plan.describe(), ": known to all in ", found.seconds_to_learn, " s"));
    }
  }
}

TEST_SUITE("stand_in") {
  TEST_CASE("a fault inside NCCL reaches every rank, and frees its stream") {
    const auto blames = [](const char* words) {
      return [=](const ls::peer_failure& failure) {
        EXPECT(failure.rank == 1);
        EXPECT_SAYS(failure, words);
      };
    };
    CHECK(survives<ls::peer_failure>("system", 120, blames("NCCL cannot queue the call")));
    CHECK(survives<ls::peer_failure>("async", 120, blames("NCCL")));
    CHECK(survives<ls::peer_failure>("kill", 120, blames("its process ended")));
    CHECK(survives<ls::timeout_error>(
        "hang", 3, [](const auto& late) { EXPECT_SAYS(late, "did not end within 3 s"); }));
  }

  TEST_CASE("a rank on which NCCL cannot start is named") {
    const scoped_variable failing("GPUSIM_NCCL_FAIL", "1:0");
    CHECK_NOTHROW(over_processes::run(2, [](ls::communicator& comm) {
      EXPECT_SAYS(thrown_by<ls::error>([&] { ls::nccl::attach(comm, {.device = comm.rank()}); }),
                  "NCCL cannot start");
    }));
  }

  TEST_CASE("CUDA's and NCCL's errors keep their type and status under run_processes") {
    const auto from_cuda = thrown_by<ls::cuda_error>([] {
      over_processes::run(2, [](ls::communicator& comm) {
        if (comm.rank() == 1) executor_on_new_stream().reserve(int64_t{1} << 50);
        ls::barrier(comm);
      });
    });
    CHECK(from_cuda.status == cudaErrorMemoryAllocation);
    CHECK_SAYS(from_cuda, "reserve", "cudaErrorMemoryAllocation");
    const scoped_variable failing("GPUSIM_NCCL_FAIL", "1:1:system");
    const auto from_nccl = thrown_by<ls::nccl_error>([] {
      over_processes::run(2, [](ls::communicator& comm) {
        EXPECT(cudaSetDevice(comm.rank()) == cudaSuccess);
        ls::nccl::attach(comm);
        ls::cuda_executor exec = executor_on_new_stream();
        sum_ones(exec, comm);
      });
    });
    CHECK(from_nccl.status == ncclSystemError);
    CHECK_SAYS(from_nccl, "all_reduce", "NCCL cannot queue the call");
  }

  TEST_CASE("eight ranks average a model's buffers, where concatenating them faults") {
    const scoped_variable strict("GPUSIM_NCCL_STRICT", "1");
    const scoped_variable quiet("GPUSIM_QUIET", "1");
    constexpr std::size_t bf16_sizes[] = {2048 * 16, 2048 * 16, 3, 3, 1001};  // Two rope caches.
    CHECK_NOTHROW(over_processes::run(8, [&](ls::communicator& comm) {
      ncclComm_t naive = own_nccl(comm, comm.rank());
      const auto joined =
          gpu_of<ls::bf16>(numbers(std::accumulate(bf16_sizes, bf16_sizes + 5, 0UL), 1));
      ncclAllReduce(joined.data(), joined.data(), to_size(joined.view().size()), ncclBfloat16,
                    ncclSum, naive, nullptr);
      EXPECT(cudaDeviceSynchronize() == cudaErrorMisalignedAddress);
    }));
    CHECK(passes(8, [&](ls::cuda_executor& exec, ls::communicator& comm) {
      // Small whole numbers, whose sums bf16 holds exactly in any order.
      const auto ramp = [](std::size_t count, double offset) {
        numbers values(count);
        for (std::size_t at = 0; at < count; ++at)
          values[at] = static_cast<double>(at % 13) + offset;
        return values;
      };
      std::vector<on_gpu<ls::bf16>> halves;
      std::vector<ls::any_view> buffers;
      for (const std::size_t count : bf16_sizes) {
        buffers.emplace_back(
            halves.emplace_back(gpu_of<ls::bf16>(ramp(count, comm.rank()), count % 2)).view());
      }
      const auto scales = gpu_of<float>(ramp(7, comm.rank()));
      const on_gpu<int64_t> steps({(int64_t{1} << 62) + 1});
      const auto mask = gpu_of<bool>({1, 0, comm.rank() == 5 ? 0.0 : 1.0, 1, 1});
      buffers.insert(buffers.end(), {scales.view(), steps.view(), mask.view()});
      ls::all_reduce_coalesced(exec, comm, buffers, {.op = ls::op::mean});
      for (std::size_t at = 0; at < halves.size(); ++at) {
        EXPECT(halves[at].read(exec) == ramp(bf16_sizes[at], 3.5));
      }
      EXPECT(scales.read(exec) == ramp(7, 3.5) && mask.read(exec) == numbers{1, 0, 0, 1, 1});
      EXPECT(steps.read<int64_t>(exec)[0] == (int64_t{1} << 62) + 1);
      ls::all_reduce(exec, comm, halves[2].view());  // One odd tensor alone.
      EXPECT(halves[2].read(exec) == numbers{28, 36, 44});
    }));
  }
}
