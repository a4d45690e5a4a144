// GRPO on a pretrained GPT-2. This file starts the processes and gives each its device; the
// training is in trainer.hpp.
#include <ATen/Parallel.h>
#include <malloc.h>

#include <clocale>
#include <cstdio>
#include <exception>
#include <iostream>
#include <list>
#include <string>

#include "processes.hpp"
#include "trainer.hpp"

#if defined(GRPO_CUDA)
#include <ATen/Context.h>

#include <cstdlib>
#include <lockstep/nccl.cuh>
#endif

namespace grpo {
namespace {

/// Calls `body(executor, device)` for a rank with its `comm`, or for a worker with `ls::local`.
/// GPUs are used if each of a machine's `ranks` can have its own. `place` counts the machine's
/// ranks and then its workers, which share GPUs if there are too few.
template <class Body>
void on_device([[maybe_unused]] ls::communicator& comm, [[maybe_unused]] int ranks,
               [[maybe_unused]] int place, Body body) {
  // libtorch divides its sums among its threads, so their number would change the bits.
  at::set_num_threads(1);
  // Each backward pass allocates the same large tensors. Keep their pages, which are slow to get.
  ::mallopt(M_MMAP_MAX, 0);
  ::mallopt(M_TRIM_THRESHOLD, -1);
#if defined(GRPO_CUDA)
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess) gpus = 0;
  if (ls::count_ranks(comm, gpus < ranks) == 0) {
    ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 1);
    at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
    const int gpu = place % gpus;
    if (cudaSetDevice(gpu) != cudaSuccess)
      throw std::runtime_error("GPU " + std::to_string(gpu) + " cannot be used");
    if (comm.size() > 1) ls::nccl::attach(comm);
    ls::cuda_executor exec(nullptr);  // The default stream, which is libtorch's too.
    body(exec, at::Device(at::kCUDA, static_cast<at::DeviceIndex>(gpu)));
    return;
  }
#endif
  ls::cpu_executor exec({.threads = 1});
  body(exec, at::Device(at::kCPU));
}

void start(const options& chosen) {
  const pretrained model(chosen.prepared);
  const task data(model);
  const ls::world_description world = ls::describe_world();
  if (chosen.ranks && world.size > 1)
    throw std::invalid_argument("--ranks is given under a launcher; leave it out");
  const int ranks_here = chosen.ranks.value_or(world.local_size.value_or(1));

  // The workers run beside rank 0. They are no ranks, so the job does not fail with them.
  const std::string job = "grpo " + std::to_string(::getpid()) + " " + chosen.out.string();
  std::list<child_process> workers;
  for (int id = 0; world.rank == 0 && id < chosen.rollout_workers; ++id) {
    workers.emplace_back("grpo-worker-" + std::to_string(id), [&] {
      on_device(ls::local, ranks_here, ranks_here + id, [&](auto& exec, at::Device device) {
        serve(exec, device, model, data, chosen.seed, job, id);
      });
    });
  }

  const auto train = [&](ls::communicator& comm) {
    name_process("grpo-rank-" + std::to_string(comm.rank()));
    const int place = chosen.ranks ? comm.rank() : world.local_rank.value_or(0);
    on_device(comm, ranks_here, place, [&](auto& exec, at::Device device) {
      trainer(exec, device, comm, chosen, model, data).run(job);
    });
  };
  if (chosen.ranks) {
    ls::run_processes(*chosen.ranks, train);
  } else {
    ls::run(train);
  }
}

}  // namespace
}  // namespace grpo

int main(int argc, char** argv) try {
  static_cast<void>(std::setlocale(LC_CTYPE, "C.UTF-8"));
  static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, 0));
  grpo::start(grpo::parse_options({argv + 1, argv + argc}));
} catch (const std::exception& fault) {
  std::cerr << std::string("grpo: ") + fault.what() + '\n';
  return 1;
}
