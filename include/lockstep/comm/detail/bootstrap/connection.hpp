// A stream socket that carries frames, and never blocks.
#pragma once

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/comm/detail/bootstrap/frames.hpp"
#include "lockstep/comm/detail/bootstrap/unix_socket.hpp"
#include "lockstep/core/detail/clock.hpp"

namespace lockstep::detail {

class line {
 public:
  line(descriptor socket, std::int64_t job)
      : socket_(std::move(socket)), job_(job), decoder_(job) {}

  [[nodiscard]] const descriptor& socket() const noexcept { return socket_; }
  [[nodiscard]] bool has_unsent() const noexcept { return !unsent_.empty(); }
  [[nodiscard]] bool was_connected() const noexcept { return was_connected_; }
  /// The `errno` that broke it, or 0.
  [[nodiscard]] int fault() const noexcept { return fault_; }
  [[nodiscard]] double heard_at() const noexcept { return heard_at_; }
  [[nodiscard]] double wrote_at() const noexcept { return wrote_at_; }

  void trust() noexcept { decoder_.trust(); }

  /// What the socket cannot take waits for `flush`. A broken line shows only when it is read.
  void send(frame_kind kind, std::string_view body = {}) {
    append_frame(unsent_, job_, kind, body);
    flush();
  }

  void send_unframed(std::string_view bytes) {
    unsent_ += bytes;
    flush();
  }

  void flush() noexcept {
    while (sent_ < unsent_.size()) {
      const ssize_t length = ::send(socket_.get(), unsent_.data() + sent_, unsent_.size() - sent_,
                                    MSG_NOSIGNAL | MSG_DONTWAIT);
      if (length < 0 && (errno == EAGAIN || errno == EINTR)) return;
      if (length < 0) {
        if (fault_ == 0) fault_ = errno;
        break;
      }
      sent_ += static_cast<std::size_t>(length);
      was_connected_ = true;
      wrote_at_ = now();
    }
    unsent_.clear();
    sent_ = 0;
  }

  enum class reading { some, nothing, end };

  /// Reads once. Unless `keep` is set, the bytes are thrown away.
  reading read(bool keep = true) {
    char bytes[32768];
    const ssize_t length = ::recv(socket_.get(), bytes, sizeof bytes, MSG_DONTWAIT);
    if (length < 0 && (errno == EAGAIN || errno == EINTR)) return reading::nothing;
    if (length < 0 && fault_ == 0) fault_ = errno;
    if (length <= 0) return reading::end;
    heard_at_ = now();
    if (keep) decoder_.feed({bytes, static_cast<std::size_t>(length)});
    return reading::some;
  }

  /// The next whole frame, which lives until the next `read`.
  std::optional<frame> next() { return decoder_.next(); }

  /// For how long the other machine has neither sent nor acknowledged anything. The kernel of a
  /// stopped process still acknowledges, so that is not silence.
  double silence() noexcept {
    int unacknowledged = 0;
    if (::ioctl(socket_.get(), SIOCOUTQ, &unacknowledged) == 0 && unacknowledged == 0) {
      acknowledged_at_ = now();
    }
    return now() - std::max(heard_at_, acknowledged_at_);
  }

  /// For a Unix socket. A process's forked helpers keep its sockets open after it has died.
  void watch_process() noexcept {
    const pid_t peer = credentials_of_peer(socket_.get()).pid;
    if (peer > 0 && peer != ::getpid()) {
      process_ = descriptor(static_cast<int>(::syscall(SYS_pidfd_open, peer, 0)));
    }
  }

  /// If the watched process has died, reading ends after what it had sent.
  void check_process() const noexcept {
    pollfd ended{process_.get(), POLLIN, 0};
    if (process_ && ::poll(&ended, 1, 0) > 0) ::shutdown(socket_.get(), SHUT_RD);
  }

 private:
  descriptor socket_;
  descriptor process_;
  std::int64_t job_;
  frame_decoder decoder_;
  std::string unsent_;
  std::size_t sent_ = 0;
  int fault_ = 0;
  bool was_connected_ = false;
  double heard_at_ = now();
  double wrote_at_ = now();
  double acknowledged_at_ = 0;
};

}  // namespace lockstep::detail
