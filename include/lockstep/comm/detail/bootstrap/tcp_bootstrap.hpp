// How a rank joins a job over TCP: it finds or starts its machine's relay, claims its rank, and
// waits for the master's welcome. Rank 0 also starts the master.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/link_endpoint.hpp"
#include "lockstep/comm/detail/bootstrap/master.hpp"
#include "lockstep/comm/detail/bootstrap/relay.hpp"
#include "lockstep/comm/detail/checks/wait_monitor.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_tcp_bootstrap {
 public:
  /// `join` fills in `link`.
  LOCKSTEP_COLD basic_tcp_bootstrap(const call_info& call, const tcp_config& config,
                                    const timeouts& limits, link_endpoint& link)
      : call_(call),
        config_(config),
        link_(link),
        monitor_(call, limits),
        timeout_(limits.timeout),
        status_{std::vector<int>(1, 0),
                text("the rank that speaks for this machine does not answer")} {}

  LOCKSTEP_COLD void join() {
    while (!has_joined()) {
      // The master takes its own descriptors first, but starts last: the machines that wait can
      // take all that are left.
      std::unique_ptr<master> made;
      if (config_.world.rank == 0 && !link_.master_loop) made = make_master();
      if (!link_.to_relay) find_relay();
      if (made) link_.master_loop.start(call_, made.release());
      if (link_.master_loop && config_.port == 0 && !is_published_ && publisher_.is_due()) {
        is_published_ = publisher_.publish(own_port_);
      }
      receive(link_.to_relay ? sleep_seconds_until(deadline_) : 0.005);
      if (!has_joined() && now() >= deadline_) time_out();
      if (!has_joined()) monitor_.tick(monitor_.waited(), [&] { return describe_wait(); });
    }
  }

 private:
  static constexpr double time_to_answer = 1;
  /// A port that is in use may belong to an earlier rendezvous, which is about to end.
  static constexpr double time_to_free_port = 3;

  [[nodiscard]] bool has_joined() const noexcept { return link_.machines != 0; }

  /// Null while the port is in use.
  LOCKSTEP_COLD std::unique_ptr<master> make_master() {
    descriptor listener = listen();
    if (!listener) {
      listen_error_ = errno;
      if (is_lack_of_files(listen_error_)) call_.refuse_system("open a socket", listen_error_);
      if (listen_error_ != EADDRINUSE || now() > port_awaited_since_ + time_to_free_port) {
        request_status(0, 0.2);
        refuse_port(status_.cause);
      }
      return {};  // Meanwhile this rank calls the port's holder, which knows best what is wrong.
    }
    listen_error_ = 0;
    own_port_ = ip_address(listener, ::getsockname).port();
    return std::make_unique<master>(call_, config_, std::move(listener));
  }

  [[nodiscard]] LOCKSTEP_COLD descriptor listen() const {
    return config_.is_one_machine() ? listen_for(config_.world.master_address, config_.port)
                                    : listen_everywhere(config_.port);
  }

  [[noreturn]] LOCKSTEP_COLD void refuse_port(std::string_view holder) const {
    call_.refuse_launch("LOCKSTEP_PORT", text("rank 0 cannot listen on port ", config_.port, " of ",
                                              config_.host, ": ", system_message(listen_error_),
                                              "; set LOCKSTEP_PORT to a free port, on every rank",
                                              holder.empty() ? "" : "; ", holder));
  }

  /// The rank that binds the relay's socket name runs the relay, and the others connect to it.
  LOCKSTEP_COLD void find_relay() {
    const unix_address address(text(relay_name_, "/", name_suffix_), SOCK_STREAM);
    descriptor listener = address.listen(call_);
    descriptor socket;
    descriptor relay_end;
    if (listener) {
      int ends[2] = {-1, -1};
      socket = descriptor::of_socket([&] {
        ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends);
        return ends[0];
      });
      relay_end = descriptor::of_socket([&] { return ends[1]; });
      if (!socket || !relay_end) call_.refuse_system("open a socket", errno);
    } else if (!(socket = address.connect(call_)) || !peer_is_this_user(socket)) {
      // The name can be held for good, by another user's process.
      if (++failed_connects_ % 100 == 0) ++name_suffix_;
      return;
    }
    connection& to_relay = link_.to_relay.emplace(std::move(socket), config_.world.job);
    to_relay.allow_long_frames();
    to_relay.send(frame_kind::claims,
                  body_writer().add_record(rank_claim{config_.world.rank, this_process()}));
    if (!listener) return;
    link_.relay_loop.start(call_,
                           new relay(call_, config_, std::move(listener), std::move(relay_end)));
  }

  /// Handles the frames that come within `seconds`.
  LOCKSTEP_COLD void receive(double seconds) {
    if (!link_.to_relay) return static_cast<void>(wait_for_socket({}, seconds));
    connection& to_relay = *link_.to_relay;
    if (!wait_for_socket(to_relay.socket(), seconds)) return;
    if (to_relay.read() == read_result::end) {
      // The relay has gone, or the master has said to try again.
      ::shutdown(to_relay.socket().get(), SHUT_RDWR);
      link_.to_relay.reset();
      link_.relay_loop.reset();
      port_awaited_since_ = now();
      return static_cast<void>(wait_for_socket({}, 0.01));
    }
    try {
      for (frame next; !has_joined() && (next = to_relay.next());) {
        body_reader body(next.body);
        handle_frame(next.kind, body);
      }
    } catch (const bad_frame& violation) {
      call_.refuse_launch("", text("the control link ", violation.what(),
                                   "; build every rank from the same lockstep"));
    }
  }

  LOCKSTEP_COLD void handle_frame(frame_kind kind, body_reader& body) {
    const int size = config_.world.size;
    if (kind == frame_kind::status || kind == frame_kind::join_timeout) {
      status_ = join_status::read(body, size);
      if (kind == frame_kind::join_timeout) status_.throw_timeout(call_, size);
    } else if (kind == frame_kind::welcome) {
      link_.machines = body.between(1, size);
      link_.relay_rank = body.between(0, size - 1);
      link_.local_ranks = body.ranks(size);
    } else if (kind == frame_kind::refusal) {
      const std::string setting = body.message();
      const std::string reason = body.message();
      if (listen_error_ != 0 && setting != "RANK") refuse_port(reason);
      call_.refuse_launch(setting, reason);
    } else {
      reject_frame("a frame before the job began");
    }
  }

  /// Updates `status_`, waiting up to `seconds`. If `expired` is not 0, it is this rank's timeout,
  /// and the master fails the rendezvous instead.
  LOCKSTEP_COLD void request_status(double expired, double seconds) {
    if (!link_.to_relay) return;
    status_.is_final = false;
    link_.to_relay->send(frame_kind::status_request, body_writer().add_seconds(expired));
    const double until = now() + seconds;
    while (link_.to_relay && !status_.is_final && !has_joined() && now() < until)
      receive(sleep_seconds_until(until));
  }

  LOCKSTEP_COLD std::string describe_wait() {
    request_status(0, 0.2);
    return text("\n  rank ", config_.world.rank, " waits for ", rank_list(status_.missing),
                " to join; ", status_.cause);
  }

  /// Throws, unless the welcome comes at the last moment.
  LOCKSTEP_COLD void time_out() {
    const double until = now() + time_to_answer;
    request_status(timeout_, time_to_answer);
    // The rank that ran the relay often has the same deadline, and has left with the cause.
    while (!link_.to_relay && now() < until) {
      find_relay();
      receive(0.1);
      if (!has_joined()) request_status(timeout_, 0.2);
    }
    if (has_joined()) return;
    if (listen_error_ != 0) refuse_port(status_.cause);
    if (link_.master_loop && status_.missing.size() == 1 && status_.missing.front() == 0) {
      call_.refuse_launch("MASTER_ADDR",
                          text("rank 0 listens on port ", own_port_, " of ", config_.host,
                               ", but did not find itself at MASTER_ADDR: ", status_.cause));
    }
    status_.timeout = timeout_;
    status_.throw_timeout(call_, config_.world.size);
  }

  call_info call_;
  const tcp_config& config_;
  link_endpoint& link_;
  wait_monitor monitor_;
  double timeout_;
  join_status status_;
  double deadline_ = now() + timeout_;
  double port_awaited_since_ = now();
  std::string relay_name_ = config_.relay_name();
  master_finder publisher_{config_};
  bool is_published_ = false;
  int failed_connects_ = 0;
  int name_suffix_ = 0;
  int own_port_ = 0;
  int listen_error_ = 0;
};
using tcp_bootstrap = basic_tcp_bootstrap<>;

}  // namespace lockstep::detail
