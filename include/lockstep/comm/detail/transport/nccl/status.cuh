// Checked calls into NCCL, and destroying or aborting one of its communicators without hanging.
#pragma once

#include <nccl.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "lockstep/comm/nccl_error.cuh"
#include "lockstep/core/detail/start_thread.hpp"
#include "lockstep/exec/detail/cuda/status.cuh"

namespace lockstep::detail {

LOCKSTEP_LAZY
std::string describe_nccl(ncclResult_t status) {
  return text(ncclGetErrorString(status), "; ",
              status == ncclSystemError
                  ? "check the network and the room in /dev/shm, and rerun with NCCL_DEBUG=WARN"
                  : "rerun with NCCL_DEBUG=WARN for its own account");
}

/// A call that is still in progress has not failed.
inline bool is_nccl_failure(ncclResult_t status) noexcept {
  return status != ncclSuccess && status != ncclInProgress;
}

LOCKSTEP_LAZY
void require_nccl(const call_info& call, const char* what, ncclResult_t status) {
  if (!is_nccl_failure(status)) return;
  auto made = call.make<nccl_error>(text("NCCL cannot ", what, ": ", describe_nccl(status)));
  made.status = status;
  throw std::move(made);
}

inline ncclResult_t async_status_of(ncclComm_t comm) noexcept {
  ncclResult_t status = ncclSuccess;
  const ncclResult_t asked = ncclCommGetAsyncError(comm, &status);
  return asked != ncclSuccess ? asked : status;
}

LOCKSTEP_LAZY
void sleep_seconds(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

/// How long a rank waits for a communicator's destruction or abort.
inline constexpr double nccl_teardown_seconds = 10;

/// Becomes true once a communicator is freed, or given up.
using nccl_teardown = std::shared_ptr<std::atomic<bool>>;

/// Destroys or aborts `comm` on a detached thread, since either can hang: NCCL waits for the
/// device's other communicators, and for graphs that captured this one. Nobody may use it again.
LOCKSTEP_LAZY
nccl_teardown start_teardown(ncclComm_t comm, int device, bool aborts) {
  const auto is_done = std::make_shared<std::atomic<bool>>(false);
  const auto tear_down = [=] {
    static_cast<void>(cudaSetDevice(device));
    ncclResult_t status = aborts ? ncclInternalError : async_status_of(comm);
    if (status == ncclSuccess) status = ncclCommFinalize(comm);
    for (; status == ncclInProgress; status = async_status_of(comm)) sleep_seconds(1e-3);
    // NCCL refuses to destroy a failed communicator, and then leaves the thread inside a group.
    static_cast<void>(status == ncclSuccess ? ncclCommDestroy(comm) : ncclCommAbort(comm));
    is_done->store(true);
  };
  try {
    start_thread(tear_down).detach();
  } catch (const std::system_error&) {
    is_done->store(true);  // Destructors call this, so without a thread the communicator leaks.
  }
  return is_done;
}

}  // namespace lockstep::detail
