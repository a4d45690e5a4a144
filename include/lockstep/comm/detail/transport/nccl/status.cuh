// Checked calls into NCCL, and destroying or aborting one of its communicators without hanging.
#pragma once

#include <nccl.h>

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "lockstep/comm/nccl_error.cuh"
#include "lockstep/core/detail/clock.hpp"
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

/// Of the library that is loaded, which may differ from the header's.
inline int nccl_version() noexcept {
  int version = 0;
  static_cast<void>(ncclGetVersion(&version));
  return version;
}

LOCKSTEP_LAZY
void sleep_seconds(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

/// How long a rank waits for a communicator's destruction or abort.
inline constexpr double nccl_teardown_seconds = 10;

/// A detached thread that destroys or aborts one communicator. Either can hang: NCCL waits for the
/// device's other communicators, and for graphs that captured this one. The thread selects its
/// device in advance, since a call that waits for a stuck stream may later hold the driver.
LOCKSTEP_LAZY
class basic_nccl_teardown {
 public:
  /// Throws `std::system_error` if the system refuses a thread.
  explicit basic_nccl_teardown(int device) {
    start_thread([device, ordered = order_.get_future(), is_done = is_done_]() mutable {
      static_cast<void>(cudaSetDevice(device));
      const auto [comm, aborts] = ordered.get();
      if (comm != nullptr) tear_down(comm, aborts);
      is_done->store(true);
    }).detach();
  }
  basic_nccl_teardown(const basic_nccl_teardown&) = delete;
  basic_nccl_teardown& operator=(const basic_nccl_teardown&) = delete;
  ~basic_nccl_teardown() { start(nullptr, false); }

  [[nodiscard]] bool has_started() const noexcept { return deadline_.has_value(); }

  /// Only the first call counts. Nobody may use `comm` again.
  void start(ncclComm_t comm, bool aborts) noexcept {
    if (has_started()) return;
    deadline_ = now() + nccl_teardown_seconds;
    order_.set_value({comm, aborts});
  }

  /// After `start`, waits until the communicator is freed, or gives it up.
  void wait() const {
    while (!is_done_->load() && now() < deadline_) sleep_seconds(2e-4);
  }

 private:
  static ncclResult_t settled_status_of(ncclComm_t comm) {
    for (;; sleep_seconds(1e-3)) {
      const ncclResult_t status = async_status_of(comm);
      if (status != ncclInProgress) return status;
    }
  }

  static void tear_down(ncclComm_t comm, bool aborts) {
    // On 2.18 an abort joins only a job of its own thread. It would free the communicator under
    // the thread of NCCL's that still starts or connects it.
    if (aborts && nccl_version() < NCCL_VERSION(2, 19, 0)) settled_status_of(comm);
    ncclResult_t status = aborts ? ncclInternalError : async_status_of(comm);
    if (status == ncclSuccess) status = ncclCommFinalize(comm);
    if (status == ncclInProgress) status = settled_status_of(comm);
    // NCCL refuses to destroy a failed communicator, and then leaves the thread inside a group.
    static_cast<void>(status == ncclSuccess ? ncclCommDestroy(comm) : ncclCommAbort(comm));
  }

  std::promise<std::pair<ncclComm_t, bool>> order_;
  std::shared_ptr<std::atomic<bool>> is_done_ = std::make_shared<std::atomic<bool>>(false);
  std::optional<double> deadline_;
};
using nccl_teardown = basic_nccl_teardown<>;

}  // namespace lockstep::detail
