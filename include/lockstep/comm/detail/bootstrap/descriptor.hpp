// An owner for a file descriptor, and a wait for it.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <utility>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

class descriptor {
 public:
  descriptor() = default;
  explicit descriptor(int number) noexcept : number_(number) {}
  descriptor(descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  descriptor& operator=(descriptor&& other) noexcept {
    const descriptor replaced(std::exchange(number_, std::exchange(other.number_, -1)));
    return *this;
  }
  ~descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  [[nodiscard]] int get() const noexcept { return number_; }
  explicit operator bool() const noexcept { return number_ >= 0; }

 private:
  int number_ = -1;
};

/// Whether `socket` has one of `events`, or loses its peer, within `seconds`. With an empty
/// descriptor it just sleeps.
LOCKSTEP_LAZY
bool wait_for_socket(const descriptor& socket, double seconds, short events = POLLIN) noexcept {
  pollfd watched{socket.get(), events, 0};
  return ::poll(&watched, 1, static_cast<int>(seconds * 1000) + 1) > 0;
}

}  // namespace lockstep::detail
