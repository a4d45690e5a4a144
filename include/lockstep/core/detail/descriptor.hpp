// The owner of every file descriptor that lockstep opens, and a wait for a socket.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/core/detail/fork_guard.hpp"
#include "lockstep/core/detail/function_ref.hpp"

namespace lockstep::detail {

/// It is never 0, 1 or 2. If the program has closed those, what it prints would land in our file.
class descriptor {
 public:
  descriptor() = default;

  /// Takes what `open` or the like returned. If it is empty, `errno` says why.
  explicit descriptor(int number) noexcept : number_(number) {
    if (number < 0 || number > STDERR_FILENO) return;
    number_ = ::fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    ::close(number);
    if (number_ < 0) errno = EMFILE;
  }

  /// Takes the socket that `open` returns, which must not block. A forked child closes it, or else
  /// it would hold the port, and hide this process's death from the peer.
  LOCKSTEP_LAZY
  [[gnu::noinline]] static descriptor of_socket(function_ref<int()> open) {
    const fork_guard process;
    std::vector<int>& sockets = process.state().sockets;
    const std::scoped_lock lock(process.state().mutex);
    if (sockets.size() == sockets.capacity()) sockets.reserve(2 * sockets.size() + 8);
    descriptor made(open());
    if (!made) return made;
    sockets.push_back(made.number_);
    made.socket_of_ = process;
    return made;
  }

  descriptor(descriptor&& other) noexcept { swap(other); }
  descriptor& operator=(descriptor&& other) noexcept {
    descriptor(std::move(other)).swap(*this);
    return *this;
  }

  [[gnu::noinline]] ~descriptor() {
    if (get() < 0) return;
    if (!socket_of_) {
      ::close(number_);
      return;
    }
    const std::scoped_lock lock(socket_of_->state().mutex);
    std::vector<int>& sockets = socket_of_->state().sockets;
    for (int& each : sockets) {
      if (each == number_) each = sockets.back();
    }
    sockets.pop_back();
    ::close(number_);
  }

  /// -1 if it is empty, as a socket is in a forked child.
  [[nodiscard]] int get() const noexcept {
    return socket_of_ && socket_of_->is_inherited() ? -1 : number_;
  }
  explicit operator bool() const noexcept { return get() >= 0; }

 private:
  void swap(descriptor& other) noexcept {
    std::swap(number_, other.number_);
    std::swap(socket_of_, other.socket_of_);
  }

  int number_ = -1;
  std::optional<fork_guard> socket_of_;
};

LOCKSTEP_LAZY
descriptor open_socket(int family, int type) {
  return descriptor::of_socket(
      [&] { return ::socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
}

LOCKSTEP_LAZY
descriptor accept_socket(const descriptor& listener) {
  return descriptor::of_socket(
      [&] { return ::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
}

/// Whether `socket` has one of `events`, or loses its peer, within `seconds`. With an empty
/// descriptor it just sleeps.
LOCKSTEP_LAZY
bool wait_for_socket(const descriptor& socket, double seconds, short events = POLLIN) noexcept {
  pollfd watched{socket.get(), events, 0};
  return ::poll(&watched, 1, static_cast<int>(seconds * 1000) + 1) > 0;
}

}  // namespace lockstep::detail
