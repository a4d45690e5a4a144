// Abstract Unix sockets. They open no port and leave no file behind.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>

#include "lockstep/core/detail/descriptor.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// Opens sockets at one name. None of them blocks, or survives a fork or an exec.
LOCKSTEP_LAZY
class basic_unix_address {
 public:
  explicit basic_unix_address(std::string_view name, int type = SOCK_SEQPACKET) noexcept
      : type_(type) {
    address_.sun_family = AF_UNIX;
    const std::size_t kept = name.copy(address_.sun_path + 1, sizeof address_.sun_path - 1);
    length_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + kept);
  }

  /// Empty if another process holds the name.
  [[nodiscard]] LOCKSTEP_COLD descriptor listen(const call_info& call) const {
    descriptor socket = open(call);
    if (::bind(socket.get(), generic(), length_) == 0 && ::listen(socket.get(), SOMAXCONN) == 0) {
      return socket;
    }
    if (errno != EADDRINUSE) call.refuse_system("listen for the other ranks", errno);
    return {};
  }

  /// Empty if nobody is listening yet.
  [[nodiscard]] LOCKSTEP_COLD descriptor connect(const call_info& call) const {
    descriptor socket = open(call);
    // NOLINTNEXTLINE(clang-analyzer-unix.StdCLibraryFunctions): it is -1 only after a fork.
    if (::connect(socket.get(), generic(), length_) == 0) return socket;
    if (errno != ECONNREFUSED && errno != EAGAIN) call.refuse_system("reach rank 0", errno);
    return {};
  }

 private:
  [[nodiscard]] descriptor open(const call_info& call) const {
    descriptor socket = open_socket(AF_UNIX, type_);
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
using unix_address = basic_unix_address<>;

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

/// The `msghdr` of a packet with one buffer, and room for one descriptor if `has_descriptor`.
struct packet_header : msghdr {
  packet_header(const char* bytes, std::size_t size, bool has_descriptor) noexcept
      : msghdr(), buffer{const_cast<char*>(bytes), size} {
    msg_iov = &buffer;
    msg_iovlen = 1;
    msg_control = has_descriptor ? control : nullptr;
    msg_controllen = has_descriptor ? CMSG_LEN(sizeof(int)) : 0;
  }
  packet_header(const packet_header&) = delete;
  packet_header& operator=(const packet_header&) = delete;

  iovec buffer;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
};

/// Sends one packet, and with it the descriptor `attached` unless that is -1.
LOCKSTEP_LAZY
LOCKSTEP_COLD bool send_packet(const descriptor& socket, std::string_view bytes,
                               int attached = -1) noexcept {
  packet_header header(bytes.data(), bytes.size(), attached >= 0);
  if (cmsghdr* const control = CMSG_FIRSTHDR(&header)) {
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof attached);
    std::memcpy(CMSG_DATA(control), &attached, sizeof attached);
  }
  return ::sendmsg(socket.get(), &header, MSG_NOSIGNAL) >= 0;
}

/// At most `longest` bytes of the next packet; empty if the peer has gone. A descriptor that came
/// with it goes to `attached`, or is discarded if that is null.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::string receive_packet(const descriptor& socket, std::size_t longest,
                                         descriptor* attached = nullptr) {
  std::string bytes(longest, '\0');
  packet_header header(bytes.data(), bytes.size(), attached != nullptr);
  ssize_t length = ::recvmsg(socket.get(), &header, MSG_CMSG_CLOEXEC);
  // A peer that closes with our packet unread is reported once, ahead of what it had sent.
  if (length < 0 && errno == ECONNRESET)
    length = ::recvmsg(socket.get(), &header, MSG_CMSG_CLOEXEC);
  cmsghdr* const control = length > 0 ? CMSG_FIRSTHDR(&header) : nullptr;
  if (attached != nullptr && control != nullptr && control->cmsg_type == SCM_RIGHTS) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(control), sizeof number);
    *attached = descriptor(number);
  }
  bytes.resize(length > 0 ? static_cast<std::size_t>(length) : 0);
  return bytes;
}

}  // namespace lockstep::detail
