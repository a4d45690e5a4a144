// An epoll loop that serves many connections on a thread of its own. The relay and the master
// derive from it.
#pragma once

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/connection.hpp"
#include "lockstep/comm/detail/bootstrap/id_map.hpp"
#include "lockstep/comm/detail/bootstrap/open_files.hpp"
#include "lockstep/core/detail/start_thread.hpp"

namespace lockstep::detail {

/// An event loop numbers its connections from 0, and never uses a number again.
using connection_id = std::int64_t;
inline constexpr connection_id no_connection = -1;

/// Adds `id` to the ascending `ids`, unless it is there already.
LOCKSTEP_LAZY
[[gnu::noinline]] void insert_id(std::vector<connection_id>& ids, connection_id id) {
  const auto place = std::lower_bound(ids.begin(), ids.end(), id);
  if (place == ids.end() || *place != id) ids.insert(place, id);
}

LOCKSTEP_LAZY
class basic_event_loop {
 public:
  LOCKSTEP_COLD basic_event_loop(const call_info& call, std::int64_t job, descriptor listener)
      : job_(job),
        listener_(std::move(listener)),
        epoll_(::epoll_create1(EPOLL_CLOEXEC)),
        wake_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!epoll_ || !wake_) call.refuse_system("watch the other ranks' sockets", errno);
    set_events(EPOLL_CTL_ADD, wake_, wake_id, EPOLLIN | EPOLLET);
    if (listener_) set_events(EPOLL_CTL_ADD, listener_, listener_id, EPOLLIN);
  }
  basic_event_loop(const basic_event_loop&) = delete;
  basic_event_loop& operator=(const basic_event_loop&) = delete;
  virtual ~basic_event_loop() = default;

  /// Takes a socket that the listener has accepted, or one that stands for such a socket.
  virtual void on_accept(descriptor socket) = 0;

  /// Serves what is ready within `seconds`.
  [[gnu::noinline]] void step(double seconds) {
    epoll_event ready[64];
    const int count = ::epoll_wait(epoll_.get(), ready, 64, static_cast<int>(seconds * 1000));
    for (int i = 0; i < count; ++i) {
      const auto id = static_cast<connection_id>(ready[i].data.u64);
      id == listener_id ? accept_some() : serve(id);
    }
    if (now() >= next_tick_) run_tick();
    for (const connection_id id : closed_) connections_.erase(id);
    closed_.clear();
  }

  /// From then on, other threads may call only `stop`.
  LOCKSTEP_COLD void start(const call_info& call) {
    try {
      thread_ = start_thread([this] { run(); });
    } catch (const std::system_error& refused) {
      call.refuse_system("start the control link's thread", refused.code().value());
    }
  }

  /// Ends the thread. Ranks that still need this loop have `grace_period` seconds to finish.
  LOCKSTEP_COLD void stop(double grace_period) noexcept {
    stop_by_ = now() + grace_period;
    is_stopping_.store(true);  // Publishes `stop_by_`.
    ::eventfd_write(wake_.get(), 1);
    if (thread_.joinable()) thread_.join();
  }

 protected:
  static constexpr double tick = 0.025;

  [[nodiscard]] bool is_stopping() const noexcept { return is_stopping_.load(); }
  /// Whether a step would have something to serve within `seconds`. It changes nothing.
  bool wait_for_events(double seconds) const noexcept {
    pollfd watched{epoll_.get(), POLLIN, 0};
    return ::poll(&watched, 1, static_cast<int>(seconds * 1000)) > 0;
  }
  [[nodiscard]] connection& at(connection_id id) { return connections_.at(id); }

  LOCKSTEP_COLD connection_id add_connection(descriptor socket, bool is_tcp) {
    const connection_id id = next_id_++;
    set_events(EPOLL_CTL_ADD, socket, id, EPOLLIN);
    connections_.emplace(id, std::move(socket), job_).is_tcp = is_tcp;
    return id;
  }

  /// Does nothing if the connection is closing or gone.
  [[gnu::noinline]] void send(connection_id id, frame_kind kind, std::string_view body = {}) {
    served_connection* const peer = connections_.find(id);
    if (peer == nullptr || peer->is_closing) return;
    peer->send(kind, body);
    after_write(id, *peer);
  }

  /// For a frame that will be repeated, so that copies do not pile up for a stopped peer.
  LOCKSTEP_COLD void send_if_idle(connection_id id, frame_kind kind, std::string_view body = {}) {
    const served_connection* const peer = connections_.find(id);
    if (peer != nullptr && !peer->has_unsent()) send(id, kind, body);
  }

  /// Ignores its further frames, and closes it once what was sent has left.
  LOCKSTEP_COLD void close_gracefully(connection_id id) {
    served_connection* const peer = connections_.find(id);
    if (peer == nullptr || std::exchange(peer->is_closing, true)) return;
    peer->closing_since = now();
    after_write(id, *peer);
  }

  LOCKSTEP_COLD void close_now(connection_id id) {
    served_connection* const peer = connections_.find(id);
    if (peer == nullptr || std::exchange(peer->is_closed, true)) return;
    peer->is_closing = true;
    shut_down(peer->socket());
    closed_.push_back(id);
  }

  LOCKSTEP_COLD void stop_listening() noexcept {
    if (listener_) shut_down(listener_);
    listener_ = {};
  }

  /// The job cannot start. Every caller gets `reason` from now on, and `stop` gives them time to
  /// come.
  LOCKSTEP_COLD void turn_callers_away(std::string_view reason) {
    refusal_ = std::string_view(body_writer().add("").add(reason));
    turns_away_until_ = now() + time_to_come;
  }
  [[nodiscard]] bool turns_callers_away() const noexcept { return !refusal_.empty(); }
  [[nodiscard]] const std::string& refusal() const noexcept { return refusal_; }

  LOCKSTEP_COLD void turn_away(connection_id id) {
    send(id, frame_kind::refusal, refusal_);
    close_gracefully(id);
  }

  /// Sends a heartbeat if one is due, and says whether the machine has been silent for `limit`.
  LOCKSTEP_COLD bool has_gone_silent(connection_id id, double limit) {
    connection& remote = at(id);
    const double interval = std::min(1.0, limit / 4);
    if (now() - remote.received_at() > interval && remote.seconds_silent() > limit) return true;
    if (now() - remote.sent_at() > interval) send_if_idle(id, frame_kind::heartbeat);
    return false;
  }

 private:
  /// What the thread repeats until `stop`. A loop that other threads use takes its lock here.
  virtual void take_turn(double seconds) { step(seconds); }
  /// May throw `bad_frame`.
  virtual void on_frame(connection_id id, frame_kind kind, body_reader& body) = 0;
  /// The connection has ended, or its peer has sent a `violation`. It is closed after the call.
  virtual void on_end(connection_id id, const bad_frame* violation) = 0;
  virtual void on_tick() = 0;
  virtual void on_stop() = 0;
  /// Whether the job is under way, and some rank that this loop serves has not left.
  [[nodiscard]] virtual bool is_needed() const = 0;
  /// Whether the next tick has nothing urgent to do.
  [[nodiscard]] virtual bool is_idle() const = 0;
  /// The process has no descriptor left with which to accept or make a connection.
  virtual void on_no_descriptor() = 0;

  static constexpr connection_id listener_id = -2;
  static constexpr connection_id wake_id = -3;
  static constexpr double linger = 1;
  static constexpr double idle_tick = 0.2;

  struct served_connection : connection {
    served_connection(descriptor socket, std::int64_t job) : connection(std::move(socket), job) {}

    bool is_tcp = false;
    bool awaits_writable = false;
    bool is_closing = false;
    bool is_closed = false;
    double closing_since = 0;
  };

  /// Serves until `stop`, and then lets what it has sent arrive.
  void run() noexcept {
    try {
      take_turn(0);
      while (!is_stopping_.load()) take_turn(is_idle() ? idle_tick : tick);
      step(0);  // The owner's last frames.
      while ((is_needed() && now() < stop_by_) || now() < turns_away_until_) step(tick);
      stop_listening();
      on_stop();
      has_stopped_ = true;
      for (const auto [id, peer] : connections_) close_gracefully(id);
      while (!connections_.empty()) step(closed_.empty() ? tick : 0);
    } catch (...) {  // Out of memory. Every peer sees its connection end.
      stop_listening();
      for (const auto [id, peer] : connections_) ::shutdown(peer.socket().get(), SHUT_RDWR);
    }
  }

  [[gnu::noinline]] void run_tick() {
    next_tick_ = now() + tick;
    if (std::exchange(is_accept_paused_, false) && listener_) {
      set_events(EPOLL_CTL_MOD, listener_, listener_id, EPOLLIN);
    }
    for (const auto [id, peer] : connections_) {
      if (peer.is_closing && now() > std::max(peer.closing_since, peer.sent_at()) + linger) {
        close_now(id);
      }
    }
    if (!has_stopped_) on_tick();
  }

  void set_events(int operation, const descriptor& file, connection_id id,
                  std::uint32_t events) const noexcept {
    epoll_event event = {};
    event.events = events;
    event.data.u64 = static_cast<std::uint64_t>(id);
    ::epoll_ctl(epoll_.get(), operation, file.get(), &event);
  }

  /// The peer sees the end at once, although the descriptor lasts until the end of the step.
  void shut_down(const descriptor& socket) const noexcept {
    set_events(EPOLL_CTL_DEL, socket, 0, 0);
    ::shutdown(socket.get(), SHUT_RDWR);
  }

  /// Asks for EPOLLOUT while bytes are unsent, and completes a graceful close once none are.
  [[gnu::noinline]] void after_write(connection_id id, served_connection& peer) {
    const bool has_unsent = peer.has_unsent();
    if (std::exchange(peer.awaits_writable, has_unsent) != has_unsent) {
      set_events(EPOLL_CTL_MOD, peer.socket(), id, has_unsent ? EPOLLIN | EPOLLOUT : EPOLLIN);
    }
    if (!peer.is_closing || has_unsent) return;
    // TCP answers bytes that come after a close with a reset, which can overtake our last frames.
    peer.is_tcp ? static_cast<void>(::shutdown(peer.socket().get(), SHUT_WR)) : close_now(id);
  }

  LOCKSTEP_COLD void accept_some() {
    for (int taken = 0; taken < 32 && listener_; ++taken) {
      descriptor client = accept_socket(listener_);
      if (client) {
        turns_callers_away() ? turn_away(add_connection(std::move(client), true))
                             : on_accept(std::move(client));
        continue;
      }
      // The kernel reports the lack even if nobody calls. Only the first try is sure of a caller.
      if (taken > 0 || !is_lack_of_files(errno)) return;
      set_events(EPOLL_CTL_MOD, listener_, listener_id, 0);
      is_accept_paused_ = true;
      return on_no_descriptor();
    }
  }

  void serve(connection_id id) {
    served_connection* const peer = connections_.find(id);
    if (peer == nullptr || peer->is_closed) return;
    if (peer->awaits_writable) {
      peer->flush();
      after_write(id, *peer);
    }
    if (peer->read(!peer->is_closing) == read_result::end) {
      if (!peer->is_closing) on_end(id, nullptr);
      return close_now(id);
    }
    try {
      for (frame next; !peer->is_closing && (next = peer->next());) {
        body_reader body(next.body);
        on_frame(id, next.kind, body);
      }
    } catch (const bad_frame& violation) {
      on_end(id, &violation);
      close_gracefully(id);
    }
  }

  std::int64_t job_;
  descriptor listener_;
  descriptor epoll_;
  descriptor wake_;
  id_map<served_connection> connections_;
  std::vector<connection_id> closed_;  // They are erased at the end of the step.
  connection_id next_id_ = 0;
  double next_tick_ = 0;
  double stop_by_ = 0;
  std::string refusal_;
  double turns_away_until_ = 0;
  bool is_accept_paused_ = false;
  bool has_stopped_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};
using event_loop = basic_event_loop<>;

/// Owns a running event loop, if it has been given one.
LOCKSTEP_LAZY
class basic_event_loop_owner {
 public:
  basic_event_loop_owner() = default;
  basic_event_loop_owner(const basic_event_loop_owner&) = delete;
  basic_event_loop_owner& operator=(const basic_event_loop_owner&) = delete;
  ~basic_event_loop_owner() { reset(); }

  explicit operator bool() const noexcept { return loop_ != nullptr; }

  /// `loop` comes from `new`.
  void start(const call_info& call, event_loop* loop) {
    loop_ = loop;
    loop_->start(call);
  }

  /// How long `reset` waits for ranks that are still at work. At first it does not.
  void set_grace_period(double seconds) noexcept { grace_period_ = seconds; }

  LOCKSTEP_COLD void reset() noexcept {
    event_loop* const loop = std::exchange(loop_, nullptr);
    // A forked child leaks it: it has no such thread, and may have copied a half-made change.
    if (loop == nullptr || process_.is_inherited()) return;
    loop->stop(grace_period_);
    delete loop;
  }

 private:
  event_loop* loop_ = nullptr;
  double grace_period_ = 0;
  fork_guard process_;
};
using event_loop_owner = basic_event_loop_owner<>;

}  // namespace lockstep::detail
