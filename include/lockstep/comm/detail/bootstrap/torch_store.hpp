// A minimal client of torchrun's TCPStore, in which rank 0 publishes its address and port. Under
// PyTorch 2.5 the store's host need not be rank 0's.
//
// The protocol is private to PyTorch, and as of its version 2.2. A number is read by adding 0 to
// it, whose answer is always 8 bytes, so there is no length field to trust.
#pragma once

#include <arpa/inet.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/comm/detail/bootstrap/frames.hpp"
#include "lockstep/comm/detail/bootstrap/tcp_socket.hpp"
#include "lockstep/core/detail/clock.hpp"

namespace lockstep::detail {

struct store_answer {
  int port = 0;       ///< 0 if none has been published.
  std::string error;  ///< Empty if the store answered.
  bool is_other_server = false;
  std::string address = {};  ///< Numeric. Empty if rank 0 is on the store's machine.
};

/// The port, and the two halves of an IPv6 address.
inline constexpr std::size_t store_reply_bytes = 3 * 8;

LOCKSTEP_LAZY
LOCKSTEP_COLD std::string store_request(std::int64_t job, int new_port,
                                        const std::string& new_address = {}) {
  constexpr char validate = 0;
  constexpr char set = 1;
  constexpr char add = 4;
  std::string request(1, validate);
  append_little_endian(request, 0x3C85F7CE, 4);
  const auto append_text = [&](const std::string& value) {
    append_little_endian(request, value.size(), 8);
    request += value;
  };
  char bytes[16] = {};
  ::inet_pton(AF_INET6, text(contains(new_address, ':') ? "" : "::ffff:", new_address).c_str(),
              bytes);
  const std::pair<const char*, std::uint64_t> numbers[] = {
      {"port", static_cast<std::uint64_t>(new_port)},
      {"network", little_endian({bytes, 8})},
      {"host", little_endian({bytes + 8, 8})}};
  for (const auto& [name, number] : numbers) {
    const std::string key = text("/lockstep/", job, "/", name);
    if (new_port != 0) {
      request += set;
      append_text(key);
      append_text(text(static_cast<std::int64_t>(number)));
    }
    request += add;
    append_text(key);
    append_little_endian(request, 0, 8);
  }
  return request;
}

LOCKSTEP_LAZY
LOCKSTEP_COLD store_answer read_store_reply(std::string_view reply) {
  if (reply.size() != store_reply_bytes || little_endian(reply.substr(0, 8)) > 65535) {
    return {0, text("it sent ", quoted(reply)), true};
  }
  char digits[INET6_ADDRSTRLEN] = {};
  ::inet_ntop(AF_INET6, &reply[8], digits, sizeof digits);
  const std::string_view address = without_ipv4_mapping(digits);
  return {static_cast<int>(little_endian(reply.substr(0, 8))),
          {},
          false,
          text(address == "::" ? "" : address)};
}

/// Publishes `new_port` unless that is 0, and reads back what is there. It waits up to `seconds`.
LOCKSTEP_LAZY
LOCKSTEP_COLD store_answer ask_store(const ip_address& address, int store_port, std::int64_t job,
                                     int new_port, double seconds) {
  const double deadline = now() + seconds;
  const descriptor socket = address.connect(store_port);
  if (!socket) return {0, system_message(errno)};
  const auto becomes = [&](short ready) {
    while (!wait_for_socket(socket, sleep_seconds_until(deadline), ready)) {
      if (now() >= deadline) return false;
    }
    return true;
  };
  if (!becomes(POLLOUT)) return {0, text("no answer")};
  const ip_address own(socket, ::getsockname);
  const bool is_beside_store = own.is_loopback() || own.numeric() == address.numeric();
  const std::string request = store_request(job, new_port, is_beside_store ? "" : own.numeric());
  if (::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) {
    return {0, system_message(errno)};
  }
  std::string reply;
  while (reply.size() < store_reply_bytes && becomes(POLLIN)) {
    char bytes[64];
    const ssize_t length = ::recv(socket.get(), bytes, sizeof bytes, 0);
    if (length <= 0) break;
    reply.append(bytes, static_cast<std::size_t>(length));
  }
  return reply.empty() ? store_answer{0, text("it said nothing")} : read_store_reply(reply);
}

}  // namespace lockstep::detail
