// What lockstep does about `fork`. A child, such as a data loader's worker, gets copies of a rank's
// objects but is not that rank. Its copies can tell so, and it keeps none of the rank's sockets.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <cstdint>
#include <mutex>
#include <vector>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

struct fork_state {
  std::int64_t depth = 0;  ///< Forks on the way to this process. A child sets it before it runs.
  std::mutex mutex;        ///< Held across a fork. It guards `sockets`.
  std::vector<int> sockets;
};

/// It is never destroyed, since a fork may come at any time.
LOCKSTEP_LAZY
LOCKSTEP_SHARED fork_state& this_fork_state() {
  static fork_state* state = nullptr;
  static const int registered = [] {
    state = new fork_state;
    return ::pthread_atfork([] { state->mutex.lock(); }, [] { state->mutex.unlock(); },
                            [] {
                              ++state->depth;
                              for (const int socket : state->sockets) ::close(socket);
                              state->sockets.clear();
                              state->mutex.unlock();
                            });
  }();
  static_cast<void>(registered);
  return *state;
}

/// A member of whatever must not act, wait or clean up in a forked child.
class fork_guard {
 public:
  LOCKSTEP_LAZY
  fork_guard() : state_(&this_fork_state()), depth_(state_->depth) {}

  /// Whether this is a copy in a child. It makes no system call.
  [[nodiscard]] bool is_inherited() const noexcept { return state_->depth != depth_; }
  [[nodiscard]] fork_state& state() const noexcept { return *state_; }

 private:
  fork_state* state_;
  std::int64_t depth_;
};

}  // namespace lockstep::detail
