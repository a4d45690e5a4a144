// TCP sockets on IPv4 and IPv6. None of them blocks, or survives a fork or an exec.
#pragma once

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lockstep/core/detail/descriptor.hpp"
#include "lockstep/launch/detail/parsing.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
LOCKSTEP_COLD std::string system_message(int code) { return std::generic_category().message(code); }

LOCKSTEP_LAZY
LOCKSTEP_COLD std::string this_host() {
  char name[longest_host_name + 1] = {};
  return ::gethostname(name, longest_host_name) == 0 ? name : "";
}

/// An IPv4 address in its usual form, if `numeric` is one that is mapped into IPv6.
LOCKSTEP_LAZY
std::string_view without_ipv4_mapping(std::string_view numeric) {
  if (contains(numeric, '.')) skip(numeric, "::ffff:");
  return numeric;
}

LOCKSTEP_LAZY
class basic_ip_address {
 public:
  basic_ip_address(const sockaddr* address, socklen_t length) noexcept : length_(length) {
    std::memcpy(&storage_, address, length);
  }

  /// `ask` is `getpeername` or `getsockname`.
  basic_ip_address(const descriptor& socket, int (*ask)(int, sockaddr*, socklen_t*)) noexcept {
    ask(socket.get(), reinterpret_cast<sockaddr*>(&storage_), &length_);
  }

  [[nodiscard]] LOCKSTEP_COLD std::string numeric() const {
    char digits[NI_MAXHOST] = {};
    ::getnameinfo(generic(), length_, digits, sizeof digits, nullptr, 0, NI_NUMERICHOST);
    return text(without_ipv4_mapping(digits));
  }

  [[nodiscard]] LOCKSTEP_COLD bool is_loopback() const {
    const std::string written = numeric();
    return written.starts_with("127.") || written == "::1";
  }

  [[nodiscard]] int port() const noexcept {
    const auto* const bytes = reinterpret_cast<const unsigned char*>(&storage_) + port_offset;
    return bytes[0] << 8 | bytes[1];
  }

  /// A socket that is connecting to `port`; a later failure shows when it is read.
  /// Empty, with `errno` set, if it has failed already.
  [[nodiscard]] LOCKSTEP_COLD descriptor connect(int port) const {
    descriptor socket = open();
    if (socket && ::connect(socket.get(), at(port).generic(), length_) != 0 &&
        errno != EINPROGRESS) {
      return failed(socket);
    }
    return socket;
  }

  /// Empty, with `errno` set, if it cannot. "::" takes IPv4 too.
  [[nodiscard]] LOCKSTEP_COLD descriptor listen(int port) const {
    descriptor socket = open();
    if (!socket) return socket;
    if (storage_.ss_family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (::bind(socket.get(), at(port).generic(), length_) != 0 ||
        ::listen(socket.get(), most_ranks) != 0) {
      return failed(socket);
    }
    return socket;
  }

 private:
  static constexpr std::size_t port_offset = offsetof(sockaddr_in, sin_port);
  static_assert(port_offset == offsetof(sockaddr_in6, sin6_port));

  static void set_option(const descriptor& socket, int level, int name, int value) noexcept {
    ::setsockopt(socket.get(), level, name, &value, sizeof value);
  }

  static descriptor failed(descriptor& socket) noexcept {
    const int code = errno;
    socket = {};
    errno = code;
    return {};
  }

  /// Accepted sockets inherit both options. A client allows reuse because it can happen to be
  /// given the very port that rank 0 is about to take.
  [[nodiscard]] LOCKSTEP_COLD descriptor open() const {
    descriptor socket = open_socket(storage_.ss_family, SOCK_STREAM);
    if (!socket) return socket;
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    return socket;
  }

  [[nodiscard]] basic_ip_address at(int port) const noexcept {
    basic_ip_address changed = *this;
    auto* const bytes = reinterpret_cast<unsigned char*>(&changed.storage_) + port_offset;
    bytes[0] = static_cast<unsigned char>(port >> 8);
    bytes[1] = static_cast<unsigned char>(port);
    return changed;
  }

  [[nodiscard]] const sockaddr* generic() const noexcept {
    return reinterpret_cast<const sockaddr*>(&storage_);
  }

  sockaddr_storage storage_ = {};
  socklen_t length_ = sizeof storage_;
};
using ip_address = basic_ip_address<>;

struct resolution {
  std::vector<ip_address> addresses;
  std::string error;  ///< Why there are none.
};

/// With AI_NUMERICHOST it asks no name server. Otherwise it waits as long as the resolver does.
LOCKSTEP_LAZY
LOCKSTEP_COLD resolution resolve(const char* name, int flags = 0) {
  addrinfo wanted = {};
  wanted.ai_flags = flags;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int code = ::getaddrinfo(name, nullptr, &wanted, &found);
  resolution result;
  if (code != 0) {
    result.error = ::gai_strerror(code);
    return result;
  }
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    result.addresses.emplace_back(each->ai_addr, each->ai_addrlen);
  }
  ::freeaddrinfo(found);
  return result;
}

LOCKSTEP_LAZY
LOCKSTEP_COLD bool is_localhost(std::string_view name) { return lower_case(name) == "localhost"; }

/// Whether it is "localhost" or a numeric loopback address. It looks nothing up.
LOCKSTEP_LAZY
LOCKSTEP_COLD bool names_loopback(const std::string& name) {
  const resolution literal = resolve(name.c_str(), AI_NUMERICHOST);
  return is_localhost(name) ||
         (!literal.addresses.empty() && literal.addresses.front().is_loopback());
}

/// Listens on all of this machine's addresses. Empty, with `errno` set, if it cannot.
LOCKSTEP_LAZY
LOCKSTEP_COLD descriptor listen_everywhere(int port) {
  const resolution both = resolve("::", AI_NUMERICHOST);
  const resolution ipv4 = resolve("0.0.0.0", AI_NUMERICHOST);
  descriptor listener = both.addresses.at(0).listen(port);
  if (listener || errno == EADDRINUSE) return listener;
  return ipv4.addresses.at(0).listen(port);  // This kernel has no IPv6.
}

/// The same, but only on loopback if that is what callers will give as `name`.
LOCKSTEP_LAZY
LOCKSTEP_COLD descriptor listen_for(const std::string& name, int port) {
  if (!names_loopback(name)) return listen_everywhere(port);
  return resolve(is_localhost(name) ? "127.0.0.1" : name.c_str()).addresses.at(0).listen(port);
}

}  // namespace lockstep::detail
