// What both ends of a worker's connection have: its settings, and an event loop that the user's
// thread can lock.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/comm/detail/bootstrap/event_loop.hpp"
#include "lockstep/comm/detail/bootstrap/tcp_config.hpp"
#include "lockstep/train/detail/rollout_workers/messages.hpp"

namespace lockstep::detail {

/// The `port` of a configuration without TCP.
inline constexpr int no_port = -1;

LOCKSTEP_LAZY
tcp_config config_for(const call_info& call, const rollout_address& address, double timeout) {
  if (address.job.empty())
    call.refuse("address.job", "empty", "give the trainers and their workers one name");
  tcp_config config{.world = {.master_address = address.host,
                              .job = digest().add("rollout workers").add(address.job).value()},
                    .port = no_port,
                    .silence_limit = clamp_between(timeout / 2, 1.0, 30.0),
                    .host = this_host()};
  if (address.host.empty() && !address.port) return config;
  if (!is_host_name(address.host)) {
    call.refuse("address.host", quoted(address.host),
                "give the name or IP address of rank 0's machine, without a port");
  }
  const std::int64_t port = address.port.value_or(0);
  if (port < 1 || port > 65535) {
    call.refuse("address.port", address.port ? text(port) : "missing",
                "give 1 to 65535, or on one machine neither a host nor a port");
  }
  config.port = static_cast<int>(port);
  config.token = read_variable("LOCKSTEP_TOKEN").value_or("");
  return config;
}

LOCKSTEP_LAZY
unix_address trainers_socket(const tcp_config& config) {
  return unix_address(text("lockstep/", ::geteuid(), "/trainers/", config.world.job), SOCK_STREAM);
}

/// Where a worker waits for the descriptor of the shared memory. Trainers that can reach this name
/// are on its machine.
LOCKSTEP_LAZY
unix_address worker_socket(std::string_view nonce) {
  return unix_address(text("lockstep/", ::geteuid(), "/worker/", nonce));
}

LOCKSTEP_LAZY
double deadline_of(const call_info& call, const receive_event_args& args) {
  return now() + require_between(call, "timeout", args.timeout.value_or(infinity), 0, infinity,
                                 "seconds, 0 or more");
}

template <class Item>
std::optional<Item> take_first(std::deque<Item>& queue) {
  if (queue.empty()) return std::nullopt;
  std::optional<Item> first(std::move(queue.front()));
  queue.pop_front();
  return first;
}

/// An `acceptor` or a `connector` whose state any thread may use while it holds the lock.
template <class Loop>
class locked_loop : public Loop {
 public:
  using Loop::Loop;

  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  /// Waits for `is_done()`, for `max_sleep` at most and not past `deadline`.
  bool wait(std::unique_lock<std::mutex>& held, double deadline, function_ref<bool()> is_done) {
    if (is_done()) return true;
    const double seconds = sleep_seconds_until(deadline);
    return seconds > 0 && changed_.wait_for(held, std::chrono::duration<double>(seconds), is_done);
  }

  void notify() noexcept { changed_.notify_all(); }

  void require_own_process(const call_info& call) const {
    if (!process_.is_inherited()) return;
    call.refuse("this object", "a copy in a forked child", "make one in the process that uses it");
  }

 protected:
  void send_body(connection_id id, std::string_view body) {
    this->send(id, frame_kind::p2p_message, body);
  }

  static rollout_tag read_tag(frame_kind kind, body_reader& body) {
    if (kind != frame_kind::p2p_message) reject_frame("a frame out of turn");
    return static_cast<rollout_tag>(body.between(0, static_cast<int>(rollout_tag::ended)));
  }

 private:
  void take_turn(double seconds) final {
    this->wait_for_events(seconds);
    {
      const std::scoped_lock held(mutex_);
      // A step reads little, so a long frame would wake the user's thread many times.
      int steps = 0;
      do this->step(0);
      while (++steps < 16 && this->wait_for_events(0));
    }
    notify();
  }

  [[nodiscard]] bool is_needed() const final { return false; }

  std::mutex mutex_;
  std::condition_variable changed_;
  fork_guard process_;
};

}  // namespace lockstep::detail
