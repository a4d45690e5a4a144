// The gradient reducer, AdamW and checkpoints over NCCL. The host's compiler builds this file.
#include <csignal>

#include "nccl/gpu_jobs.hpp"
#include "train/files.hpp"
#include "train/toy_model.hpp"

namespace {

struct on_stream {
  void copy(void* to, const void* from, int64_t bytes) const {
    if (bytes == 0) return;
    EXPECT(cudaMemcpyAsync(to, from, ls::detail::to_size(bytes), cudaMemcpyDefault,
                           exec.stream()) == cudaSuccess);
    EXPECT(cudaStreamSynchronize(exec.stream()) == cudaSuccess);
  }

  ls::cuda_executor& exec;
};

/// It has made a first step, in which NCCL may wait for the other ranks' streams.
struct trainer {
  trainer(ls::cuda_executor& exec, ls::communicator& comm)
      : place{exec}, ranks(comm.size()), reducer(exec, comm, model), optimizer(exec, reducer) {
    reduce();
    optimizer.step({.learning_rate = 0.1});
    exec.synchronize();
  }

  /// The gradient of "bias" is copied from `ones` on the stream, and every bucket leaves early.
  void backward() {
    EXPECT(cudaMemcpyAsync(model.gradient("bias").data(), ones.data(), 3 * sizeof(float),
                           cudaMemcpyDefault, place.exec.stream()) == cudaSuccess);
    for (std::size_t at = 0; at < toy::trainable; ++at) reducer.ready(at);
  }

  void reduce() {
    for ([[maybe_unused]] const int64_t batch : reducer.begin_step(ranks + 1)) {
      backward();
      reducer.end_micro_batch();
    }
    reducer.end_step();
  }

  on_stream place;
  int ranks;
  on_gpu<float> ones = gpu_of<float>({1, 0, 0});
  ls::flat_parameters model = toy::parameters(place.exec);
  ls::gradient_reducer reducer;
  ls::adamw optimizer;
};

void check_all(ls::cuda_executor& exec, ls::communicator& comm) {
  on_stream place{exec};
  if (comm.size() <= 3) toy::check_sums(place, comm);
  toy::check_training(place, comm);
}

void check_no_wait(ls::cuda_executor& exec, ls::communicator& comm) {
  trainer own(exec, comm);
  gate closed(exec);
  own.reduce();
  own.optimizer.step({.learning_rate = 0.1});
  EXPECT(cudaStreamQuery(exec.stream()) == cudaErrorNotReady);
  closed.open();
  EXPECT(own.optimizer.summary().norm == 3);
}

void check_graph(ls::cuda_executor& exec, ls::communicator& comm) {
  trainer own(exec, comm);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  EXPECT(cudaStreamBeginCapture(exec.stream(), cudaStreamCaptureModeGlobal) == cudaSuccess);
  own.reduce();
  own.optimizer.step({.learning_rate = 0.1});
  EXPECT(cudaStreamEndCapture(exec.stream(), &graph) == cudaSuccess);
  EXPECT(cudaGraphInstantiate(&replay, graph) == cudaSuccess);
  for (const float scale : {2.0F, 5.0F}) {
    own.place.copy(own.ones.data(), &scale, sizeof scale);
    EXPECT(cudaGraphLaunch(replay, exec.stream()) == cudaSuccess);
    EXPECT(own.optimizer.summary().norm == 3 * scale);
  }
  EXPECT(cudaGraphExecDestroy(replay) == cudaSuccess && cudaGraphDestroy(graph) == cudaSuccess);
}

void check_late_write(ls::cuda_executor& exec, ls::communicator& comm) {
  trainer own(exec, comm);
  own.reducer.begin_step(2);
  own.backward();
  EXPECT(cudaDeviceSynchronize() == cudaSuccess);
  if (comm.rank() == 1) toy::add(own.place, own.model.gradient("norm"), toy::floats(70, 1));
  own.reducer.end_micro_batch();
  own.reducer.end_step();
  own.optimizer.step({.learning_rate = 0.1});
  if (comm.rank() == 1) {
    EXPECT_SAYS(thrown_by<ls::argument_error>([&] { exec.synchronize(); }),
                "the gradient of \"norm\" is written after it was marked ready");
  }
  EXPECT(own.optimizer.summary().last_was_skipped);
}

}  // namespace

TEST_SUITE("one_gpu") {
  TEST_CASE("one GPU sums and trains to the bits of the CPU") { CHECK(passes(1, check_all)); }

  TEST_CASE("a reducer refuses parameters in the other memory") {
    CHECK(passes(1, [](ls::cuda_executor& exec, ls::communicator& comm) {
      ls::cpu_executor cpu;
      EXPECT_SAYS(thrown_by<ls::argument_error>([&] {
                    static_cast<void>(ls::gradient_reducer(exec, comm, toy::parameters(cpu)));
                  }),
                  "parameters is in host memory");
    }));
  }
}

TEST_SUITE("three_gpus") {
  TEST_CASE("a checkpoint is saved from the GPUs, and loaded in other shards") {
    CHECK(passes(3, [](ls::cuda_executor& exec, ls::communicator& comm) {
      check_checkpoint_between_ranks(
          exec, comm, [](const numbers& values) { return gpu_of<float>(values); },
          [&](const auto& tensor) { return tensor.read(exec); });
    }));
  }

  TEST_CASE("2 and 3 GPUs sum and train to the bits of one CPU") {
    for (const int ranks : {2, 3}) CHECK(passes(ranks, check_all));
  }
  TEST_CASE("a training step does not wait for the device") { CHECK(passes(2, check_no_wait)); }
  TEST_CASE("a training step replays in a graph") { CHECK(passes(2, check_graph)); }
  TEST_CASE("a gradient written late on one GPU is named, and all skip the step") {
    CHECK(passes(2, check_late_write));
  }
}

TEST_SUITE("stand_in") {
  TEST_CASE("5 GPUs train to the bits of one CPU") { CHECK(passes(5, check_all)); }

  TEST_CASE("a rank that dies in mid-step is named by the executor's wait") {
    const auto rank = [](ls::communicator& comm) {
      ls::cuda_executor exec = executor_on_new_stream();
      trainer own(exec, comm);
      own.reducer.begin_step(2);
      if (comm.rank() == 1) std::raise(SIGKILL);
      const auto finish = [&] {
        own.backward();
        own.reducer.end_micro_batch();
        own.reducer.end_step();
        exec.synchronize();
      };
      EXPECT(thrown_by<ls::peer_failure>(finish).rank == 1);
    };
    CHECK(launch_on_gpus(2, rank, test_options())[0].succeeds());
  }
}
