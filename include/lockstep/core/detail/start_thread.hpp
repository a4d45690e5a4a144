// The library's threads take no signals, so that the program's own threads get them all.
#pragma once

#include <thread>
#include <utility>

#include "lockstep/core/detail/signals.hpp"

namespace lockstep::detail {

/// Throws `std::system_error` if the system refuses a thread.
template <class Body>
[[nodiscard]] std::thread start_thread(Body body) {
  const signals_blocked blocked;
  return std::thread(std::move(body));
}

}  // namespace lockstep::detail
