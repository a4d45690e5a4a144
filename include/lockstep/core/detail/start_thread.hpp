// The library's threads take no signals, so that the program's own threads get them all.
#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace lockstep::detail {

/// Blocks every signal on this thread while it lives. A thread that starts meanwhile, ours or
/// another library's, inherits that mask.
class signals_blocked {
 public:
  signals_blocked() noexcept {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  signals_blocked(const signals_blocked&) = delete;
  signals_blocked& operator=(const signals_blocked&) = delete;
  ~signals_blocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

/// Throws `std::system_error` if the system refuses a thread.
template <class Body>
[[nodiscard]] std::thread start_thread(Body body) {
  const signals_blocked blocked;
  return std::thread(std::move(body));
}

}  // namespace lockstep::detail
