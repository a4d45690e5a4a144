// Collectives on device views, over NCCL. Link the target lockstep::nccl. See docs/guide/nccl.md.
#pragma once

#include <nccl.h>

#include <optional>

#include "lockstep/comm/nccl_error.cuh"
#include "lockstep/comm/rank_body.hpp"
#include "lockstep/cuda.cuh"
#include "lockstep/train/rollout_worker.hpp"
#include "lockstep/train/worker_pool.hpp"

namespace lockstep {

struct nccl_options {
  /// The GPU's ordinal. By default `attach` takes the current device, and `connect` that of
  /// `choose_gpu`.
  std::optional<int> device = {};
  /// The program's own communicator for the same ranks in the same order, which gives the device.
  /// It is only read, since lockstep must be free to abort the communicator that it works on.
  ncclComm_t copy_of = nullptr;
  /// Sums, means and products of bf16 and f16 travel as float, and are rounded once and not at each
  /// hop. It doubles their traffic. All ranks must agree on it.
  flag widen = false;
};

namespace nccl {

/// Lets `comm`, and the groups split from it later, carry device views. Every rank calls it. Its
/// signatures and host operands stay on the transport that it has. Throws `launch_error` if two
/// ranks have one GPU, unless NCCL 2.30 or later has NCCL_MULTI_RANK_GPU_ENABLE=1. Throws
/// `nccl_error` if NCCL cannot start.
LOCKSTEP_LAZY
void attach(communicator& comm, const nccl_options& gpu = {}, call_site site = call_site::here());

/// Lets weight updates go over NCCL, with a communicator for each worker. They do once both sides
/// have called it, unless they are on one GPU. Neither call communicates.
LOCKSTEP_LAZY
void attach(worker_pool& pool, call_site site = call_site::here());
/// The same on a worker.
LOCKSTEP_LAZY
void attach(rollout_worker& worker, call_site site = call_site::here());

/// `lockstep::connect`, then `attach`. Unless it copies a communicator, it makes this rank's GPU
/// the thread's current device.
LOCKSTEP_LAZY
[[nodiscard]] communicator connect(const nccl_options& gpu = {},
                                   const communicator_options& options = {},
                                   call_site site = call_site::here());

/// Runs `body` with the communicator of `connect`. If it throws or aborts, the other ranks learn
/// the reason, and this call throws it.
template <rank_body Body>
void run(Body&& body, const nccl_options& gpu = {}, const communicator_options& options = {},
         call_site site = call_site::here());

}  // namespace nccl
}  // namespace lockstep

#include "lockstep/detail/nccl/wrappers.cuh"

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/detail/nccl/impl.cuh"
#endif
