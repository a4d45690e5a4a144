// nccl.cuh as a user of 0.1.0 wrote for it. This file only has to compile.
// The header brings nccl.h and cuda.cuh with it. cuda.cu has the collectives on device views.
#include <lockstep/nccl.cuh>
#include <optional>
#include <type_traits>

namespace ls = lockstep;

static_assert(std::is_convertible_v<ls::nccl_error*, ls::error*>);
static_assert(std::is_same_v<decltype(ls::nccl_error::status), ncclResult_t>);
static_assert(std::is_same_v<decltype(ls::nccl_options::device), std::optional<int>>);
static_assert(std::is_same_v<decltype(ls::nccl_options::copy_of), ncclComm_t>);
static_assert(std::is_same_v<decltype(ls::nccl::connect()), ls::communicator>);

void train(ls::communicator& comm);

void join(ncclComm_t own, cudaStream_t stream, ls::any_view values, ls::call_site site) {
  ls::nccl_options gpu = {.device = 0, .copy_of = own, .widen = true};
  gpu = {1, nullptr, false};
  gpu.device = std::nullopt;
  gpu.widen = true;

  ls::communicator comm = ls::nccl::connect();
  comm = ls::nccl::connect<>({.widen = true});
  comm = ls::nccl::connect(gpu, {.timeout = 60});
  comm = ls::nccl::connect({}, {}, site);
  ls::nccl::attach(comm);
  ls::nccl::attach<>(comm, {.copy_of = own});
  ls::nccl::attach(comm, gpu, site);

  ls::nccl::run(train);
  ls::nccl::run(train, {.device = 0});
  ls::nccl::run(&train, gpu, {.timeout = 60}, site);
  try {
    ls::nccl::run([&](ls::communicator& world) {
      ls::cuda_executor exec(stream);
      ls::all_reduce(exec, world, values, {.op = ls::op::mean});
      exec.synchronize();
    });
  } catch (const ls::nccl_error& cause) {
    if (cause.status != ncclSuccess) throw ls::nccl_error("again");
  }
}
