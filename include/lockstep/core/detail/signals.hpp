// Scopes in which this thread takes no signal, or no SIGPIPE.
#pragma once

#include <pthread.h>

#include <csignal>
#include <ctime>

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

/// While it lives, a write to a pipe whose reader has gone fails, and does not end the process.
class sigpipe_ignored {
 public:
  sigpipe_ignored() noexcept {
    sigemptyset(&broken_pipe_);
    sigaddset(&broken_pipe_, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &broken_pipe_, &before_);
  }
  sigpipe_ignored(const sigpipe_ignored&) = delete;
  sigpipe_ignored& operator=(const sigpipe_ignored&) = delete;

  ~sigpipe_ignored() {
    const timespec no_wait = {};
    ::sigtimedwait(&broken_pipe_, nullptr, &no_wait);
    ::pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  sigset_t broken_pipe_;
  sigset_t before_;
};

}  // namespace lockstep::detail
