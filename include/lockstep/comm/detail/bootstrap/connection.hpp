// A non-blocking stream socket that carries frames.
#pragma once

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/comm/detail/bootstrap/frames.hpp"
#include "lockstep/comm/detail/bootstrap/unix_socket.hpp"
#include "lockstep/core/detail/clock.hpp"

namespace lockstep::detail {

enum class read_result { some, nothing, end };

LOCKSTEP_LAZY
class basic_connection {
 public:
  LOCKSTEP_COLD basic_connection(descriptor socket, std::int64_t job)
      : socket_(std::move(socket)), job_(job), decoder_(job) {}

  [[nodiscard]] const descriptor& socket() const noexcept { return socket_; }
  [[nodiscard]] bool has_unsent() const noexcept { return !unsent_.empty(); }
  [[nodiscard]] bool was_connected() const noexcept { return was_connected_; }
  /// The `errno` that broke it, or 0.
  [[nodiscard]] int error_code() const noexcept { return error_code_; }
  /// Whether its end, once read, was the peer's doing and not the network's.
  [[nodiscard]] bool was_closed_by_peer() const noexcept {
    return error_code_ == 0 || error_code_ == ECONNRESET || error_code_ == EPIPE;
  }
  [[nodiscard]] double received_at() const noexcept { return received_at_; }
  [[nodiscard]] double sent_at() const noexcept { return sent_at_; }

  void allow_long_frames() noexcept { decoder_.allow_long_frames(); }

  /// What the socket cannot take waits for `flush`. An error shows only at the next `read`.
  [[gnu::noinline]] void send(frame_kind kind, std::string_view body = {}) {
    append_frame(unsent_, job_, kind, body);
    flush();
  }

  void send_unframed(std::string_view bytes) {
    unsent_ += bytes;
    flush();
  }

  [[gnu::noinline]] void flush() noexcept {
    while (sent_ < unsent_.size()) {
      const ssize_t length = ::send(socket_.get(), unsent_.data() + sent_, unsent_.size() - sent_,
                                    MSG_NOSIGNAL | MSG_DONTWAIT);
      if (length < 0 && (errno == EAGAIN || errno == EINTR)) return;
      if (length < 0) {
        if (error_code_ == 0) error_code_ = errno;
        break;
      }
      sent_ += static_cast<std::size_t>(length);
      was_connected_ = true;
      sent_at_ = now();
    }
    unsent_.clear();
    sent_ = 0;
  }

  /// Reads once. Unless `keep` is set, the bytes are thrown away.
  [[gnu::noinline]] read_result read(bool keep = true) {
    char bytes[32768];
    const ssize_t length = ::recv(socket_.get(), bytes, sizeof bytes, MSG_DONTWAIT);
    if (length < 0 && (errno == EAGAIN || errno == EINTR)) return read_result::nothing;
    if (length < 0 && error_code_ == 0) error_code_ = errno;
    if (length <= 0) return read_result::end;
    received_at_ = now();
    if (keep) decoder_.feed({bytes, static_cast<std::size_t>(length)});
    return read_result::some;
  }

  /// The next whole frame, which is valid until the next `read`.
  frame next() { return decoder_.next(); }

  /// For how long the other machine has neither sent nor acknowledged anything. The kernel of a
  /// stopped process still acknowledges, so that does not count. Once its window is full, bytes
  /// stay queued here, and it acknowledges only our kernel's probes.
  LOCKSTEP_COLD double seconds_silent() noexcept {
    int queued = -1;
    ::ioctl(socket_.get(), SIOCOUTQ, &queued);
    tcp_info state = {};
    socklen_t length = sizeof state;
    if (queued == 0 ||
        (::getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &state, &length) == 0 &&
         state.tcpi_probes == 0 && state.tcpi_last_ack_recv <= state.tcpi_last_data_sent)) {
      acknowledged_at_ = now();
    }
    return now() - (received_at_ > acknowledged_at_ ? received_at_ : acknowledged_at_);
  }

 private:
  descriptor socket_;
  std::int64_t job_;
  frame_decoder decoder_;
  std::string unsent_;
  std::size_t sent_ = 0;
  int error_code_ = 0;
  bool was_connected_ = false;
  double received_at_ = now();
  double sent_at_ = received_at_;
  double acknowledged_at_ = 0;
};
using connection = basic_connection<>;

}  // namespace lockstep::detail
