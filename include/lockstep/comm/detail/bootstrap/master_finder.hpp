// Finds the master's address and port, with retries and backoff, and records why the last attempt
// failed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/detail/bootstrap/host_lookup.hpp"
#include "lockstep/comm/detail/bootstrap/tcp_config.hpp"
#include "lockstep/comm/detail/bootstrap/torch_store.hpp"

namespace lockstep::detail {

/// A round of attempts goes to each address of MASTER_ADDR, and then to a few of the other hosts
/// that rank 0 may be on. Its calls block up to 20 ms for the resolver, and up to 2 s for
/// torchrun's store.
LOCKSTEP_LAZY
class basic_master_finder {
 public:
  explicit basic_master_finder(const tcp_config& config)
      : config_(config),
        first_(config.world.master_address),
        others_(config.other_hosts.begin(), config.other_hosts.end()) {}

  [[nodiscard]] bool is_due() const noexcept { return now() >= next_attempt_; }
  [[nodiscard]] const std::string& cause() const noexcept { return cause_; }
  /// Whether MASTER_PORT has answered as no store would. Trying again is of no use then.
  [[nodiscard]] bool is_hopeless() const noexcept { return is_hopeless_; }
  /// Whether the last attempt went to a host other than MASTER_ADDR.
  [[nodiscard]] bool is_elsewhere() const noexcept { return is_elsewhere_; }
  /// The host of the last attempt.
  [[nodiscard]] const std::string& name() const noexcept { return name_; }

  /// Such as "port 20417 of node0 (10.0.0.1)".
  [[nodiscard]] LOCKSTEP_COLD std::string endpoint() const {
    return text("port ", port_, " of ", host_);
  }

  /// A socket that is connecting, or none.
  LOCKSTEP_COLD descriptor connect() {
    const ip_address* const address = next_address();
    if (address == nullptr) return {};
    // The store is read for each round, since a restarted job first finds its old port there.
    port_ = config_.port != 0 ? config_.port
            : is_elsewhere_   ? stored_port_
                              : use_store(*address, 0);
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
    if (is_elsewhere_ && config_.port != 0) return schedule();  // It was only a guess.
    failed(text("cannot connect to ", endpoint(), ": ", why),
           !is_elsewhere_ && first_.is_loopback() && !config_.is_one_machine()
               ? text("MASTER_ADDR resolves to loopback on ", config_.host,
                      ", which reaches no other machine, so unless rank 0 is on this one, give "
                      "its real address or correct /etc/hosts")
               : text("check that rank 0 started, that MASTER_ADDR names its machine, and that no "
                      "firewall blocks the port"));
  }

  /// Records the cause, and schedules the next attempt.
  LOCKSTEP_COLD void failed(std::string_view what, std::string_view remedy) {
    cause_ = text(what, "; ", remedy);
    schedule();
  }

 private:
  /// Few, since rank 0 is most often just late, and every machine of a large job would call every
  /// other meanwhile.
  static constexpr std::size_t others_per_round = 8;

  LOCKSTEP_COLD void schedule() {
    if (!is_elsewhere_) {
      if (!first_.has_tried_all()) return;
      others_due_ = std::min(others_.size(), others_per_round);
    }
    if (others_due_ > 0) return;
    next_attempt_ = now() + pause_;
    pause_ = std::min(0.25, 1.3 * pause_);
  }

  LOCKSTEP_COLD const ip_address* next_address() {
    is_elsewhere_ = others_due_ > 0;
    if (is_elsewhere_) --others_due_;
    host_lookup& host = is_elsewhere_ ? others_[next_other_++ % others_.size()] : first_;
    name_ = host.name();
    const ip_address* const address = host.next_address();
    if (address != nullptr) {
      const std::string numeric = address->numeric();
      host_ = numeric == name_ ? name_ : text(name_, " (", numeric, ")");
    } else if (is_elsewhere_) {
      schedule();
    } else if (host.error().empty()) {
      failed(text("MASTER_ADDR is ", name_, ", and the name server of ", config_.host,
                  " has not answered"),
             "give rank 0's address, or check /etc/resolv.conf");
    } else {
      failed(text("MASTER_ADDR is ", name_, ", which does not resolve on ", config_.host, ": ",
                  host.error()),
             "give rank 0's address, or a name that every machine knows");
    }
    return address;
  }

  LOCKSTEP_COLD int use_store(const ip_address& address, int new_port) {
    const int store_port = *config_.world.master_port;
    const store_answer answer = ask_store(address, store_port, config_.world.job, new_port, 2);
    const std::string store = text("torchrun's store at port ", store_port, " of ", host_);
    if (answer.error.empty()) {
      stored_port_ = answer.port;
      others_.clear();
      if (!answer.address.empty()) others_.emplace_back(answer.address);
    }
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
  host_lookup first_;
  std::vector<host_lookup> others_;
  std::size_t next_other_ = 0;
  std::size_t others_due_ = 0;
  bool is_elsewhere_ = false;
  std::string name_;
  std::string host_;
  int port_ = 0;
  int stored_port_ = 0;
  std::string cause_;
  bool is_hopeless_ = false;
  double next_attempt_ = 0;
  double pause_ = 0.01;
};
using master_finder = basic_master_finder<>;

}  // namespace lockstep::detail
