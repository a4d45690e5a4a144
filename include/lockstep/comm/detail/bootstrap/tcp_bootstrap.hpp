// How a rank joins a job over TCP: it finds or becomes its machine's relay, claims its number, and
// waits for the master's welcome. Rank 0 also starts the master.
#pragma once

#include <bit>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/master.hpp"
#include "lockstep/comm/detail/bootstrap/relay.hpp"
#include "lockstep/comm/detail/bootstrap/unix_rendezvous.hpp"

namespace lockstep::detail {

/// What a rank holds once it is welcome. The members end from last to first, as they must.
struct place_on_link {
  std::unique_ptr<event_loop_thread<>> master_thread;
  std::unique_ptr<event_loop_thread<>> relay_thread;
  std::optional<line> to_relay;
  int machines = 0;
  int speaker = 0;              ///< The rank that runs this machine's relay.
  std::vector<int> neighbours;  ///< This machine's ranks, ascending.
};

LOCKSTEP_LAZY
class tcp_bootstrap {
 public:
  /// It is called at least every 50 ms, and may throw. Its argument says who is awaited.
  using waiting_function = std::function<void(const std::function<std::string()>& describe)>;

  tcp_bootstrap(const call_info& call, meeting_terms terms, double timeout,
                waiting_function while_waiting)
      : call_(call),
        terms_(std::move(terms)),
        while_waiting_(std::move(while_waiting)),
        timeout_(timeout) {}

  place_on_link join() && {
    while (place_.machines == 0) {
      if (terms_.world.rank == 0 && !place_.master_thread) start_master();
      if (place_.master_thread) publish_port();
      if (!place_.to_relay) find_relay();
      hear(place_.to_relay ? nap_until(began_ + timeout_) : 0.005);
      if (place_.machines == 0 && now() >= began_ + timeout_) give_up();
      if (place_.machines == 0) while_waiting_([&] { return describe_wait(); });
    }
    return std::move(place_);
  }

 private:
  static constexpr double time_to_answer = 1;
  /// A port that is in use may be an earlier meeting's, which is about to end.
  static constexpr double time_to_free_port = 3;

  void start_master() {
    descriptor listener = listen();
    if (!listener) {
      port_fault_ = errno;
      if (port_fault_ != EADDRINUSE || now() > port_awaited_since_ + time_to_free_port) {
        call_roll(0, 0.2);
        refuse_port(roll_.cause);
      }
      return;  // Meanwhile this rank calls the holder, which knows best what is wrong.
    }
    port_fault_ = 0;
    own_port_ = ip_address(listener, ::getsockname).port();
    place_.master_thread = std::make_unique<event_loop_thread<>>(
        call_, std::make_unique<master<>>(call_, terms_, std::move(listener)));
  }

  void publish_port() {
    if (terms_.port != 0 || is_published_ || !publisher_.is_due()) return;
    is_published_ = publisher_.publish(own_port_);
  }

  [[nodiscard]] descriptor listen() const {
    const std::string& name = terms_.world.master_address;
    if (!terms_.is_one_machine() || !names_loopback(name)) return listen_everywhere(terms_.port);
    const resolution literal = resolve(lower_case(name) == "localhost" ? "127.0.0.1" : name);
    return literal.addresses.at(0).listen(terms_.port);
  }

  [[noreturn]] void refuse_port(std::string_view holder) const {
    call_.refuse_launch("LOCKSTEP_PORT", text("rank 0 cannot listen on port ", terms_.port, " of ",
                                              terms_.host, ": ", system_message(port_fault_),
                                              "; set LOCKSTEP_PORT to a free port, on every rank",
                                              holder.empty() ? "" : "\n  ", holder));
  }

  void find_relay() {
    const local_address address(text(relay_name_, "/", spare_names_), SOCK_STREAM);
    descriptor listener = address.listen(call_);
    descriptor socket;
    descriptor far_end;
    if (listener) {
      int ends[2];
      if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) != 0) {
        call_.refuse_system("open a socket", errno);
      }
      socket = descriptor(ends[0]);
      far_end = descriptor(ends[1]);
    } else if (!(socket = address.dial(call_)) || !peer_is_this_user(socket)) {
      // The name can be held for good, by a helper that an earlier relay's process forked.
      if (++failed_dials_ % 100 == 0) ++spare_names_;
      return;
    }
    line& to_relay = place_.to_relay.emplace(std::move(socket), terms_.world.job);
    to_relay.trust();
    to_relay.watch_process();
    body_writer claim;
    seat_claim{terms_.world.rank, this_process()}.write(claim);
    to_relay.send(frame_kind::claims, claim);
    if (!listener) return;
    place_.relay_thread = std::make_unique<event_loop_thread<>>(
        call_, std::make_unique<relay<>>(call_, terms_, std::move(listener), std::move(far_end)));
  }

  /// The relay has gone, or the master has said to try again.
  void hang_up() {
    if (place_.to_relay) ::shutdown(place_.to_relay->socket().get(), SHUT_RDWR);
    place_.to_relay.reset();
    place_.relay_thread.reset();
  }

  void hear(double seconds) {
    pollfd watched{place_.to_relay ? place_.to_relay->socket().get() : -1, POLLIN, 0};
    if (!wait_readable(&watched, 1, seconds)) {
      if (place_.to_relay) place_.to_relay->check_process();
      return;
    }
    if (place_.to_relay->read() == line::reading::end) {
      hang_up();
      port_awaited_since_ = now();
      wait_readable(nullptr, 0, 0.01);
      return;
    }
    try {
      for (std::optional<frame> next; place_.machines == 0 && (next = place_.to_relay->next());) {
        body_reader body(next->body);
        take(next->kind, body);
      }
    } catch (const bad_frame& guilt) {
      call_.refuse_launch(
          "", text("the control link ", guilt.what(), "; build every rank from the same lockstep"));
    }
  }

  void take(frame_kind kind, body_reader& body) {
    const int size = terms_.world.size;
    if (kind == frame_kind::absentees) {
      roll_ = roll_answer::read(body, size);
    } else if (kind == frame_kind::welcome) {
      place_.machines = body.between(1, size);
      place_.speaker = body.between(0, size - 1);
      place_.neighbours = body.ranks(size);
    } else if (kind == frame_kind::failure) {
      const link_failure failure = link_failure::read(body, size);
      throw_absent(failure.missing, failure.seconds, failure.reason);
    } else if (kind == frame_kind::refusal) {
      const std::string setting = body.message();
      const std::string reason = body.message();
      if (port_fault_ != 0 && setting != "RANK") refuse_port(reason);
      call_.refuse_launch(setting, reason);
    } else {
      reject_frame("a frame before the job began");
    }
  }

  /// Brings `roll_` up to date. With `expired` seconds, the master fails the meeting instead.
  void call_roll(double expired, double timeouts) {
    if (!place_.to_relay) return;
    roll_.is_final = false;
    place_.to_relay->send(frame_kind::roll_call,
                          body_writer().add(std::bit_cast<std::int64_t>(expired)));
    const double deadline = now() + timeouts;
    while (!roll_.is_final && place_.machines == 0 && now() < deadline) hear(nap_until(deadline));
  }

  std::string describe_wait() {
    call_roll(0, 0.2);
    return text("\n  rank ", terms_.world.rank, " waits for ", rank_list(roll_.missing),
                " to join; ", roll_.cause);
  }

  void give_up() {
    call_roll(timeout_, time_to_answer);
    if (place_.machines != 0) return;
    if (port_fault_ != 0) refuse_port(roll_.cause);
    if (place_.master_thread && roll_.missing == std::vector{0}) {
      call_.refuse_launch("MASTER_ADDR",
                          text("rank 0 listens on port ", own_port_, " of ", terms_.host,
                               ", but did not find itself at MASTER_ADDR: ", roll_.cause));
    }
    throw_absent(roll_.missing, timeout_, roll_.cause);
  }

  [[noreturn]] void throw_absent(const std::vector<int>& missing, double seconds,
                                 std::string_view cause) const {
    throw_timeout(call_,
                  text(rank_list(missing), " of ", terms_.world.size, " did not join within ",
                       seconds, " s; ", cause),
                  "", missing, seconds);
  }

  call_info call_;
  meeting_terms terms_;
  waiting_function while_waiting_;
  double timeout_;
  double began_ = now();
  double port_awaited_since_ = began_;
  std::string relay_name_ = terms_.relay_name();
  master_finder<> publisher_{terms_};
  bool is_published_ = false;
  int failed_dials_ = 0;
  int spare_names_ = 0;
  int own_port_ = 0;
  int port_fault_ = 0;
  roll_answer roll_ = {{0}, "the rank that speaks for this machine does not answer"};
  place_on_link place_;
};

}  // namespace lockstep::detail
