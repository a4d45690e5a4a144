// Testing and abandoning MPI requests, so that nothing blocks and MPI never touches freed memory.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <new>
#include <string_view>
#include <thread>
#include <utility>

#include "lockstep/comm/detail/transport/mpi/c_api.hpp"
#include "lockstep/comm/mpi_error.hpp"
#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/core/detail/clock.hpp"

namespace lockstep::detail {

inline void check_mpi(int code, const char* function) {
  if (code == MPI_SUCCESS) return;
  char message[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(code, message, &length);
  auto made = call_info{"mpi", nowhere}.make<mpi_error>(
      text(function, " failed: ", std::string_view(message, to_size(length)),
           "; see the launcher's output for a rank that died, or a network that failed"));
  made.status = code;
  throw std::move(made);
}

inline bool mpi_is_running() noexcept {
  int started = 0;
  int finished = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&finished);
  return started != 0 && finished == 0;
}

[[noreturn]] inline void refuse_stopped_mpi(const call_info& call) {
  call.refuse_launch("", "MPI is not running; call this between MPI_Init and MPI_Finalize");
}

/// Also true for `MPI_REQUEST_NULL`. MPI makes progress only inside such calls.
inline bool is_complete(MPI_Request& request, MPI_Status* status = MPI_STATUS_IGNORE) {
  if (request == MPI_REQUEST_NULL) return true;
  int done = 0;
  check_mpi(MPI_Test(&request, &done, status), "MPI_Test");
  return done != 0;
}

/// Cancels or frees a request. False if MPI may still use its buffer: a send cannot be taken back,
/// and neither can a receive whose message has begun to arrive.
inline bool abandon_request(MPI_Request& request, bool is_receive) noexcept {
  if (request == MPI_REQUEST_NULL) return true;
  if (is_receive) MPI_Cancel(&request);
  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
  return done != 0;
}

/// Keeps memory for as long as the process lives.
template <class Owner>
void never_free(Owner&& owner) noexcept {
  static_cast<void>(new (std::nothrow) Owner(std::forward<Owner>(owner)));
}

/// Pauses between two polls. The pauses grow with the wait, so they lengthen it by a twentieth at
/// most.
inline void back_off(double waited) {
  if (waited < 1e-3) return std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::duration<double>(std::min(waited / 20, 0.02)));
}

}  // namespace lockstep::detail
