// A rank's connection to the call checker's server. It dials until it is welcomed, and then sends
// what was posted meanwhile.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/connection.hpp"
#include "lockstep/comm/detail/bootstrap/host_lookup.hpp"
#include "lockstep/comm/detail/call_checker/messages.hpp"

namespace lockstep::detail {

/// Where the server is. As text it is KEY:PORT:HOST.
struct check_address {
  std::int64_t key = 0;
  int port = 0;
  std::string host;

  LOCKSTEP_LAZY_COLD [[nodiscard]] std::string written() const {
    return text(key, ":", port, ":", host);
  }

  LOCKSTEP_LAZY_COLD static check_address parse(const call_info& call, std::string_view address) {
    check_address parsed;
    std::string_view rest = address;
    const auto take = [&](auto& number) {
      const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
      rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
      return error == std::errc() && skip(rest, ":");
    };
    if (!take(parsed.key) || !take(parsed.port) || parsed.port < 1 || parsed.port > 65535) {
      call.refuse("address", quoted(address), "give the whole of rank 0's address()");
    }
    parsed.host = rest;
    return parsed;
  }
};

LOCKSTEP_LAZY
class basic_check_link {
 public:
  basic_check_link(int rank, int size) noexcept : rank_(rank), size_(size) {}

  [[nodiscard]] bool has_address() const noexcept { return !hosts_.empty(); }
  [[nodiscard]] const check_address& address() const noexcept { return address_; }
  [[nodiscard]] bool is_welcomed() const noexcept { return is_welcomed_; }
  [[nodiscard]] int socket() const noexcept { return open_ ? open_->socket().get() : -1; }
  /// Whether so much waits for the server that the check must end.
  [[nodiscard]] bool is_overfull() const noexcept { return unconfirmed_ > longest_frame; }

  LOCKSTEP_COLD void aim_at(const check_address& address, std::string_view host) {
    address_ = address;
    hosts_.clear();
    if (address.host == this_host()) hosts_.emplace_back("127.0.0.1");
    hosts_.emplace_back(host.empty() ? address.host : text(host));
    next_host_ = 0;
    dial();
  }

  /// From now on `send` wakes nobody. The kernel still sends what is corked if the process dies,
  /// unless a frame from the server is unread, which resets the connection. So call it after the
  /// last welcome, which comes just when the first calls are made.
  void cork() const noexcept { set(TCP_CORK); }

  void send(frame_kind kind, std::string_view body) {
    if (!is_welcomed_) backlog_.emplace_back(kind, body);
    if (open_) open_->send(kind, body);
    unconfirmed_ = !is_welcomed_ || (open_ && open_->has_unsent()) ? unconfirmed_ + body.size() : 0;
    is_corked_ = true;
  }

  void push() noexcept {
    if (!open_) return;
    open_->flush();
    if (std::exchange(is_corked_, open_->has_unsent())) set(TCP_NODELAY);
  }

  /// Calls `on_frame(kind, body)` for what has come. False if the server has gone.
  template <class OnFrame>
  bool serve(OnFrame on_frame) {
    push();
    bool has_ended = false;
    try {
      for (auto got = read_result::some; open_ && got == read_result::some;) {
        got = open_->read();
        has_ended = got == read_result::end;
        while (const frame next = open_->next()) {
          // A socket that has connected to itself receives its own hello.
          if (!is_welcomed_ && next.kind != frame_kind::welcome) reject_frame("no welcome");
          if (!std::exchange(is_welcomed_, true)) backlog_ = {};
          open_->allow_long_frames();
          body_reader body(next.body);
          on_frame(next.kind, body);
        }
      }
    } catch (const bad_frame&) {
      has_ended = true;
    }
    if (has_ended) open_.reset();
    if (is_welcomed_) return !has_ended;
    const double wait = open_ ? time_to_answer : next_host_ == 0 ? 0.1 : 0;
    // A server that has taken the connection has taken the rank too, however late it answers.
    if (has_address() && now() >= dialed_at_ + wait && !(open_ && open_->was_connected())) dial();
    return true;
  }

  void close() noexcept {
    open_.reset();
    backlog_ = {};
    hosts_.clear();
  }

 private:
  static constexpr double time_to_answer = 5;

  void set(int option) const noexcept {
    const int on = 1;
    ::setsockopt(socket(), IPPROTO_TCP, option, &on, sizeof on);
  }

  LOCKSTEP_COLD void dial() {
    open_.reset();
    dialed_at_ = now();
    const ip_address* const next = hosts_[next_host_].next_address();
    descriptor made = next == nullptr ? descriptor() : next->connect(address_.port);
    if (hosts_[next_host_].has_tried_all()) next_host_ = (next_host_ + 1) % hosts_.size();
    if (!made) return;
    open_.emplace(std::move(made), address_.key);
    open_->send(frame_kind::hello, body_writer().add(rank_).add(size_));
    for (const auto& [kind, body] : backlog_) open_->send(kind, body);
  }

  int rank_;
  int size_;
  check_address address_;
  std::vector<host_lookup> hosts_;
  std::size_t next_host_ = 0;
  double dialed_at_ = 0;
  std::optional<connection> open_;
  std::vector<std::pair<frame_kind, std::string>> backlog_;  // All that was sent, until welcomed.
  std::size_t unconfirmed_ = 0;
  bool is_welcomed_ = false;
  bool is_corked_ = false;
};
using check_link = basic_check_link<>;

}  // namespace lockstep::detail
