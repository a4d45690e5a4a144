// The addresses of one host, which are looked up again each second without blocking.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/tcp_socket.hpp"
#include "lockstep/core/detail/clock.hpp"
#include "lockstep/core/detail/start_thread.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_host_lookup {
 public:
  explicit basic_host_lookup(std::string name) : name_(std::move(name)) {}

  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  /// Why it has no address. Empty until the name server has answered.
  [[nodiscard]] const std::string& error() const noexcept { return found_.error; }
  [[nodiscard]] bool has_tried_all() const noexcept { return next_ == found_.addresses.size(); }

  [[nodiscard]] LOCKSTEP_COLD bool is_loopback() const {
    bool all = true;
    for (const ip_address& each : found_.addresses) all = all && each.is_loopback();
    return all;
  }

  /// Each address in turn, or null. It blocks up to 20 ms. A name that does not resolve is tried
  /// again: a cluster's DNS can lag behind its machines.
  LOCKSTEP_COLD const ip_address* next_address() {
    if (has_tried_all()) next_ = 0;
    if (next_ == 0 && now() >= next_lookup_ && has_answer()) {
      found_ = std::move(query_->result);
      query_.reset();
      next_lookup_ = now() + 1;
    }
    return found_.addresses.empty() ? nullptr : &found_.addresses[next_++];
  }

 private:
  struct query {
    std::string name;
    resolution result;
    std::atomic<bool> is_done = false;  ///< Publishes `result`.

    LOCKSTEP_COLD void run() noexcept {
      try {
        result = resolve(name.c_str());
      } catch (...) {  // Out of memory. It counts as a name that does not resolve.
        result.addresses.clear();
      }
      is_done.store(true);
    }
  };

  /// Resolves on a detached thread, since a silent name server can outlast the deadline.
  LOCKSTEP_COLD bool has_answer() {
    if (!query_) {
      query_ = std::make_shared<query>();
      query_->name = name_;
      try {
        names_loopback(name_) ? query_->run()
                              : start_thread([task = query_] { task->run(); }).detach();
      } catch (const std::system_error&) {
        query_->run();  // The system has no thread to give.
      }
    }
    const double until = now() + 0.02;
    while (!query_->is_done.load() && now() < until) wait_for_socket({}, 0);  // Sleeps 1 ms.
    return query_->is_done.load();
  }

  std::string name_;
  resolution found_;
  std::shared_ptr<query> query_;  // While one is in progress.
  std::size_t next_ = 0;
  double next_lookup_ = 0;
};
using host_lookup = basic_host_lookup<>;

}  // namespace lockstep::detail
