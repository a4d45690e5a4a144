// NCCL's results as errors, and how one of its communicators ends.
#pragma once

#include <nccl.h>

#include <chrono>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "lockstep/comm/nccl_error.cuh"
#include "lockstep/exec/detail/cuda/status.cuh"

namespace lockstep::detail {

inline std::string describe_nccl(ncclResult_t status) {
  return text(ncclGetErrorString(status), "; ",
              status == ncclSystemError
                  ? "check the network and the room in /dev/shm, and rerun with NCCL_DEBUG=WARN"
                  : "rerun with NCCL_DEBUG=WARN for its own account");
}

/// A call that is still in progress has not failed.
inline void require_nccl(const call_info& call, const char* attempt, ncclResult_t status) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  auto made = call.make<nccl_error>(text("NCCL cannot ", attempt, ": ", describe_nccl(status)));
  made.status = status;
  throw std::move(made);
}

inline ncclResult_t state_of(ncclComm_t comm) noexcept {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t asked = ncclCommGetAsyncError(comm, &state);
  return asked != ncclSuccess ? asked : state;
}

inline void nap_for(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

/// Frees `comm` on a thread of its own, since either way of doing so can hang: it waits for the
/// device's other communicators, and for graphs that captured it. Nobody else may use it again.
inline std::future<void> end_nccl(ncclComm_t comm, int device, bool aborts) {
  std::packaged_task<void()> ending([=] {
    static_cast<void>(cudaSetDevice(device));
    ncclResult_t state = aborts ? ncclInternalError : state_of(comm);
    if (state == ncclSuccess) state = ncclCommFinalize(comm);
    for (; state == ncclInProgress; state = state_of(comm)) nap_for(1e-3);
    // A destroy that is refused leaves its thread inside a group.
    static_cast<void>(state == ncclSuccess ? ncclCommDestroy(comm) : ncclCommAbort(comm));
  });
  std::future<void> ended = ending.get_future();
  try {
    std::thread(std::move(ending)).detach();
  } catch (const std::system_error&) {
    return ended;  // Destructors call this, so without a thread the communicator is left behind.
  }
  return ended;
}

inline constexpr std::chrono::seconds time_to_end_nccl{10};

}  // namespace lockstep::detail
