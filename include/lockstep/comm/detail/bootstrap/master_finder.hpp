// Finds the master's address and port, with retries and backoff, and records why the last attempt
// failed.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/tcp_config.hpp"
#include "lockstep/comm/detail/bootstrap/torch_store.hpp"
#include "lockstep/core/detail/start_thread.hpp"

namespace lockstep::detail {

/// Its calls block up to 20 ms for the resolver, and up to 2 s for torchrun's store.
LOCKSTEP_LAZY
class basic_master_finder {
 public:
  explicit basic_master_finder(const tcp_config& config) : config_(config) {}

  [[nodiscard]] bool is_due() const noexcept { return now() >= next_attempt_; }
  [[nodiscard]] const std::string& cause() const noexcept { return cause_; }
  /// Whether MASTER_PORT has answered as no store would. Trying again is of no use then.
  [[nodiscard]] bool is_hopeless() const noexcept { return is_hopeless_; }

  /// Such as "port 20417 of node0 (10.0.0.1)".
  [[nodiscard]] LOCKSTEP_COLD std::string endpoint() const {
    return text("port ", port_, " of ", host_);
  }

  /// A socket that is connecting, or none.
  LOCKSTEP_COLD descriptor connect() {
    const ip_address* const address = next_address();
    if (address == nullptr) return {};
    // The store is read for each attempt, since a restarted job first finds its old port there.
    port_ = config_.port != 0 ? config_.port : use_store(*address, 0);
    if (port_ == 0) return {};
    descriptor socket = address->connect(port_);
    if (!socket) could_not_connect(system_message(errno));
    return socket;
  }

  /// As rank 0: says whether `port` is now in torchrun's store.
  LOCKSTEP_COLD bool publish(int port) {
    const ip_address* const address = next_address();
    return address != nullptr && use_store(*address, port) == port;
  }

  LOCKSTEP_COLD void could_not_connect(std::string_view why) {
    bool all_loopback = true;
    for (const ip_address& each : addresses_) all_loopback = all_loopback && each.is_loopback();
    failed(text("cannot connect to ", endpoint(), ": ", why),
           all_loopback && !config_.is_one_machine()
               ? text("MASTER_ADDR resolves to loopback on ", config_.host,
                      ", which reaches no other machine, so unless rank 0 is on this one, give "
                      "its real address or correct /etc/hosts")
               : text("check that rank 0 started, that MASTER_ADDR names its machine, and that no "
                      "firewall blocks the port"));
  }

  /// Records the cause. Once every address has been tried, it schedules the next attempt.
  LOCKSTEP_COLD void failed(std::string_view what, std::string_view remedy) {
    cause_ = text(what, "; ", remedy);
    if (next_ < addresses_.size()) return;
    next_attempt_ = now() + pause_;
    pause_ = std::min(0.25, 1.3 * pause_);
  }

 private:
  struct lookup {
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
  LOCKSTEP_COLD bool has_answer(const std::string& name) {
    if (!lookup_) {
      lookup_ = std::make_shared<lookup>();
      lookup_->name = name;
      try {
        names_loopback(name) ? lookup_->run()
                             : start_thread([task = lookup_] { task->run(); }).detach();
      } catch (const std::system_error&) {
        lookup_->run();  // The system has no thread to give.
      }
    }
    const double until = now() + 0.02;
    while (!lookup_->is_done.load() && now() < until) wait_for_socket({}, 0);  // Sleeps 1 ms.
    if (lookup_->is_done.load()) return true;
    if (addresses_.empty() && cause_.empty()) {
      failed(text("MASTER_ADDR is ", name, ", and the name server of ", config_.host,
                  " has not answered"),
             "give rank 0's address, or check /etc/resolv.conf");
    }
    return false;
  }

  /// A name that does not resolve is tried again: a cluster's DNS can lag behind its machines.
  LOCKSTEP_COLD const ip_address* next_address() {
    const std::string& name = config_.world.master_address;
    if (next_ == addresses_.size()) next_ = 0;
    if (next_ == 0 && now() >= next_lookup_ && has_answer(name)) {
      resolution found = std::move(lookup_->result);
      lookup_.reset();
      addresses_ = std::move(found.addresses);
      next_lookup_ = now() + 1;
      if (addresses_.empty()) {
        failed(text("MASTER_ADDR is ", name, ", which does not resolve on ", config_.host, ": ",
                    found.error),
               "give rank 0's address, or a name that every machine knows");
      }
    }
    if (addresses_.empty()) return nullptr;
    const ip_address& address = addresses_[next_++];
    const std::string numeric = address.numeric();
    host_ = numeric == name ? name : text(name, " (", numeric, ")");
    return &address;
  }

  LOCKSTEP_COLD int use_store(const ip_address& address, int new_port) {
    const int store_port = *config_.world.master_port;
    const store_answer answer = ask_store(address, store_port, config_.world.job, new_port, 2);
    const std::string store = text("torchrun's store at port ", store_port, " of ", host_);
    is_hopeless_ = answer.is_other_server;
    if (is_hopeless_) {
      failed(text("what should be ", store, " is some other server: ", answer.error),
             "check MASTER_ADDR and MASTER_PORT");
    } else if (!answer.error.empty()) {
      failed(text("cannot use ", store, ": ", answer.error), "set LOCKSTEP_PORT to do without it");
    } else if (answer.port == 0) {
      failed(text("rank 0 has not put its port in ", store), "check that it started");
    }
    return answer.port;
  }

  const tcp_config& config_;
  std::vector<ip_address> addresses_;
  std::shared_ptr<lookup> lookup_;  // While one is in progress.
  std::size_t next_ = 0;
  std::string host_;
  int port_ = 0;
  std::string cause_;
  bool is_hopeless_ = false;
  double next_lookup_ = 0;
  double next_attempt_ = 0;
  double pause_ = 0.01;
};
using master_finder = basic_master_finder<>;

}  // namespace lockstep::detail
