// Abstract Unix sockets. They open no port and leave no file behind.
#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <string_view>
#include <utility>

#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// Owns a file descriptor.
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

/// Sockets at one name. None of them blocks, or survives an exec.
class local_address {
 public:
  explicit local_address(std::string_view name, int type = SOCK_SEQPACKET) noexcept : type_(type) {
    address_.sun_family = AF_UNIX;
    const std::size_t kept = name.copy(address_.sun_path + 1, sizeof address_.sun_path - 1);
    length_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + kept);
  }

  /// Empty if another process holds the name.
  [[nodiscard]] descriptor listen(const call_info& call) const {
    descriptor socket = open(call);
    if (::bind(socket.get(), generic(), length_) == 0 && ::listen(socket.get(), SOMAXCONN) == 0) {
      return socket;
    }
    if (errno != EADDRINUSE) call.refuse_system("listen for the other ranks", errno);
    return {};
  }

  /// Empty if nobody is listening yet.
  [[nodiscard]] descriptor dial(const call_info& call) const {
    descriptor socket = open(call);
    if (::connect(socket.get(), generic(), length_) == 0) return socket;
    if (errno != ECONNREFUSED && errno != EAGAIN) call.refuse_system("reach rank 0", errno);
    return {};
  }

 private:
  [[nodiscard]] descriptor open(const call_info& call) const {
    descriptor socket(::socket(AF_UNIX, type_ | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (!socket) call.refuse_system("open a socket", errno);
    return socket;
  }

  [[nodiscard]] const sockaddr* generic() const noexcept {
    return reinterpret_cast<const sockaddr*>(&address_);
  }

  int type_;
  sockaddr_un address_ = {};
  socklen_t length_;
};

/// Process 0 of no user, if the kernel does not say.
LOCKSTEP_LAZY
ucred credentials_of_peer(int socket) noexcept {
  ucred peer = {0, static_cast<uid_t>(-1), 0};
  socklen_t length = sizeof peer;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length);
  return peer;
}

/// Anyone can reach an abstract name, so both ends ask the kernel who the other is.
LOCKSTEP_LAZY
bool peer_is_this_user(const descriptor& socket) noexcept {
  return credentials_of_peer(socket.get()).uid == ::geteuid();
}

/// A message of one buffer and at most one descriptor.
class frame_message {
 public:
  frame_message(void* bytes, std::size_t size) noexcept : buffer_{bytes, size} {
    header_.msg_iov = &buffer_;
    header_.msg_iovlen = 1;
  }
  frame_message(const frame_message&) = delete;
  frame_message& operator=(const frame_message&) = delete;

  bool send(const descriptor& socket, int attached = -1) noexcept {
    if (attached >= 0) {
      cmsghdr* const control = with_control();
      control->cmsg_level = SOL_SOCKET;
      control->cmsg_type = SCM_RIGHTS;
      control->cmsg_len = CMSG_LEN(sizeof attached);
      std::memcpy(CMSG_DATA(control), &attached, sizeof attached);
    }
    return ::sendmsg(socket.get(), &header_, MSG_NOSIGNAL) >= 0;
  }

  /// The frame's true length, of which only what fits is kept; 0 or less if the peer has gone.
  /// Descriptors that were not asked for are discarded.
  ssize_t receive(const descriptor& socket, descriptor* attached = nullptr) noexcept {
    if (attached != nullptr) with_control();
    const ssize_t length = ::recvmsg(socket.get(), &header_, MSG_TRUNC | MSG_CMSG_CLOEXEC);
    cmsghdr* const control = length > 0 ? CMSG_FIRSTHDR(&header_) : nullptr;
    if (attached != nullptr && control != nullptr && control->cmsg_type == SCM_RIGHTS) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(control), sizeof number);
      *attached = descriptor(number);
    }
    return length;
  }

 private:
  cmsghdr* with_control() noexcept {
    header_.msg_control = control_;
    header_.msg_controllen = CMSG_LEN(sizeof(int));
    return reinterpret_cast<cmsghdr*>(control_);
  }

  iovec buffer_;
  msghdr header_ = {};
  alignas(cmsghdr) char control_[CMSG_SPACE(sizeof(int))] = {};
};

/// Whether any of the sockets has a frame, or has lost its peer, within `seconds`.
LOCKSTEP_LAZY
bool wait_readable(pollfd* sockets, std::size_t count, double seconds) noexcept {
  return ::poll(sockets, count, static_cast<int>(seconds * 1000) + 1) > 0;
}

}  // namespace lockstep::detail
