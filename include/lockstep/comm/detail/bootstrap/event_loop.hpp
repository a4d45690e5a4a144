// The loop that serves many lines, and the thread that runs it. The relay and the master are each
// one event_loop.
#pragma once

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/connection.hpp"

namespace lockstep::detail {

using line_id = std::int64_t;
inline constexpr line_id no_line = -1;

LOCKSTEP_LAZY
class event_loop {
 public:
  event_loop(const call_info& call, std::int64_t job, descriptor listener)
      : job_(job),
        listener_(std::move(listener)),
        events_(::epoll_create1(EPOLL_CLOEXEC)),
        alarm_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!events_ || !alarm_) call.refuse_system("watch the other ranks' sockets", errno);
    waiter(EPOLL_CTL_ADD, alarm_, alarm_id, EPOLLIN | EPOLLET);
    if (listener_) waiter(EPOLL_CTL_ADD, listener_, listener_id, EPOLLIN);
  }
  event_loop(const event_loop&) = delete;
  event_loop& operator=(const event_loop&) = delete;
  virtual ~event_loop() = default;

  /// Takes a connection as if the listener had.
  virtual void greet(descriptor socket) = 0;

  /// Serves what is ready within `seconds`, and says whether anything was.
  bool step(double seconds) {
    epoll_event ready[64];
    const int count = ::epoll_wait(events_.get(), ready, 64, static_cast<int>(seconds * 1000));
    for (int i = 0; i < count; ++i) {
      const auto id = static_cast<line_id>(ready[i].data.u64);
      id == listener_id ? accept_some() : serve(id);
    }
    if (now() >= next_tick_) {
      next_tick_ = now() + tick;
      if (std::exchange(is_paused_, false) && listener_) {
        waiter(EPOLL_CTL_MOD, listener_, listener_id, EPOLLIN);
      }
      for (auto& [id, each] : lines_) {
        if (each.is_closing && now() > std::max(each.closed_at, each.wrote_at()) + linger) drop(id);
      }
      if (!has_stopped_) on_tick();
    }
    for (const line_id id : std::exchange(dropped_, {})) lines_.erase(id);
    return count > 0;
  }

  /// Serves until `request_stop`, and then lets what it has sent arrive.
  void run() noexcept {
    try {
      step(0);
      while (!is_stopping_.load()) step(is_idle() ? idle_tick : tick);
      step(0);  // The owner's last frames.
      while (is_needed() && now() < stop_by_) step(tick);
      stop_listening();
      on_stop();
      has_stopped_ = true;
      for (const auto& [id, each] : lines_) hang_up(id);
      while (!lines_.empty()) step(dropped_.empty() ? tick : 0);
    } catch (...) {  // Out of memory. Every peer learns of it as a hang-up.
      stop_listening();
      for (const auto& [id, each] : lines_) ::shutdown(each.socket().get(), SHUT_RDWR);
    }
  }

  /// The only call that another thread may make, once. Ranks that still need this event_loop have
  /// `timeouts` seconds to finish.
  void request_stop(double timeouts) noexcept {
    stop_by_ = now() + timeouts;
    is_stopping_.store(true);  // Publishes `stop_by_`.
    ::eventfd_write(alarm_.get(), 1);
  }

 protected:
  static constexpr double tick = 0.025;

  [[nodiscard]] bool is_stopping() const noexcept { return is_stopping_.load(); }
  [[nodiscard]] line& at(line_id id) { return lines_.at(id); }

  line_id add_line(descriptor socket, bool is_remote) {
    const line_id id = next_id_++;
    waiter(EPOLL_CTL_ADD, socket, id, EPOLLIN);
    lines_.try_emplace(id, std::move(socket), job_, is_remote);
    return id;
  }

  /// Does nothing if the line has gone.
  void send(line_id id, frame_kind kind, std::string_view body = {}) {
    const auto found = lines_.find(id);
    if (found == lines_.end() || found->second.is_closing) return;
    found->second.send(kind, body);
    settle(id, found->second);
  }

  /// For news that will be repeated, so that it does not pile up before a peer that is stopped.
  void send_if_idle(line_id id, frame_kind kind, std::string_view body = {}) {
    if (lines_.contains(id) && !at(id).has_unsent()) send(id, kind, body);
  }

  /// Hears no more from it, and closes it once what was sent has left.
  void hang_up(line_id id) {
    const auto found = lines_.find(id);
    if (found == lines_.end() || std::exchange(found->second.is_closing, true)) return;
    found->second.closed_at = now();
    settle(id, found->second);
  }

  /// Closes it at once.
  void drop(line_id id) {
    const auto found = lines_.find(id);
    if (found == lines_.end() || std::exchange(found->second.is_dropped, true)) return;
    found->second.is_closing = true;
    close_for_all(found->second.socket());
    dropped_.push_back(id);
  }

  void stop_listening() noexcept {
    if (listener_) close_for_all(listener_);
    listener_ = {};
  }

  /// Sends a heartbeat if one is due, and says whether the machine has been silent for `limit`.
  bool has_gone_silent(line_id id, double limit) {
    line& remote = at(id);
    const double pace = std::min(1.0, limit / 4);
    if (now() - remote.heard_at() > pace && remote.silence() > limit) return true;
    if (now() - remote.wrote_at() > pace) send_if_idle(id, frame_kind::heartbeat);
    return false;
  }

 private:
  /// May throw `bad_frame`.
  virtual void on_frame(line_id id, frame_kind kind, body_reader& body) = 0;
  /// The line has ended, or its peer is `guilty`. It is hung up after the call.
  virtual void on_end(line_id id, const bad_frame* guilty) = 0;
  virtual void on_tick() = 0;
  virtual void on_stop() = 0;
  /// Whether the job is under way, and some rank that it serves has not left.
  [[nodiscard]] virtual bool is_needed() const = 0;
  /// Whether the next tick has nothing urgent to do.
  [[nodiscard]] virtual bool is_idle() const = 0;
  /// No descriptor is left for a caller.
  virtual void on_no_descriptor() = 0;

  static constexpr line_id listener_id = -2;
  static constexpr line_id alarm_id = -3;
  static constexpr double linger = 1;
  static constexpr double idle_tick = 0.2;

  struct served_line : line {
    served_line(descriptor socket, std::int64_t job, bool remote)
        : line(std::move(socket), job), is_remote(remote) {}

    bool is_remote;
    bool awaits_room = false;
    bool is_closing = false;
    bool is_dropped = false;
    double closed_at = 0;
  };

  void waiter(int change, const descriptor& file, line_id id, std::uint32_t what) const noexcept {
    epoll_event event = {};
    event.events = what;
    event.data.u64 = static_cast<std::uint64_t>(id);
    ::epoll_ctl(events_.get(), change, file.get(), &event);
  }

  /// Closing alone would leave it open in the process's forked helpers.
  void close_for_all(const descriptor& socket) const noexcept {
    waiter(EPOLL_CTL_DEL, socket, 0, 0);
    ::shutdown(socket.get(), SHUT_RDWR);
  }

  void settle(line_id id, served_line& each) {
    if (std::exchange(each.awaits_room, each.has_unsent()) != each.has_unsent()) {
      waiter(EPOLL_CTL_MOD, each.socket(), id, each.has_unsent() ? EPOLLIN | EPOLLOUT : EPOLLIN);
    }
    if (!each.is_closing || each.has_unsent()) return;
    // TCP answers bytes that come after a close with a reset, which can overtake our last frames.
    each.is_remote ? static_cast<void>(::shutdown(each.socket().get(), SHUT_WR)) : drop(id);
  }

  void accept_some() {
    for (int taken = 0; taken < 32 && listener_; ++taken) {
      descriptor caller(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (caller) {
        greet(std::move(caller));
        continue;
      }
      if (errno != EMFILE && errno != ENFILE) return;
      waiter(EPOLL_CTL_MOD, listener_, listener_id, 0);
      is_paused_ = true;
      return on_no_descriptor();
    }
  }

  void serve(line_id id) {
    const auto found = lines_.find(id);
    if (found == lines_.end() || found->second.is_dropped) return;
    served_line& each = found->second;
    if (each.awaits_room) {
      each.flush();
      settle(id, each);
    }
    if (each.read(!each.is_closing) == line::reading::end) {
      if (!each.is_closing) on_end(id, nullptr);
      return drop(id);
    }
    try {
      for (std::optional<frame> next; !each.is_closing && (next = each.next());) {
        body_reader body(next->body);
        on_frame(id, next->kind, body);
      }
    } catch (const bad_frame& guilt) {
      on_end(id, &guilt);
      hang_up(id);
    }
  }

  std::int64_t job_;
  descriptor listener_;
  descriptor events_;
  descriptor alarm_;
  std::map<line_id, served_line> lines_;
  std::vector<line_id> dropped_;
  line_id next_id_ = 0;
  double next_tick_ = 0;
  double stop_by_ = 0;
  bool is_paused_ = false;
  bool has_stopped_ = false;
  std::atomic<bool> is_stopping_ = false;
};

/// Runs an event_loop on a thread of its own, which takes no signals.
LOCKSTEP_LAZY
class event_loop_thread {
 public:
  event_loop_thread(const call_info& call, std::unique_ptr<event_loop<>> served)
      : served_(std::move(served)) {
    sigset_t all;
    sigset_t before;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before);
    const auto run = [](void* shm_segment) -> void* {
      static_cast<event_loop<>*>(shm_segment)->run();
      return nullptr;
    };
    const int code = ::pthread_create(&thread_, nullptr, run, served_.get());
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (code != 0) call.refuse_system("start the control link's thread", code);
  }
  event_loop_thread(const event_loop_thread&) = delete;
  event_loop_thread& operator=(const event_loop_thread&) = delete;

  ~event_loop_thread() {
    if (::getpid() == owner_) {
      served_->request_stop(patience_);
      ::pthread_join(thread_, nullptr);
    } else {  // A fork has no such thread, and may have copied the state halfway through a change.
      [[maybe_unused]] const event_loop<>* const abandoned = served_.release();
    }
  }

  /// How long the destructor waits for ranks that are still at work. At first it does not.
  void set_patience(double seconds) noexcept { patience_ = seconds; }

 private:
  double patience_ = 0;
  std::unique_ptr<event_loop<>> served_;
  pthread_t thread_ = {};
  pid_t owner_ = ::getpid();
};

}  // namespace lockstep::detail
