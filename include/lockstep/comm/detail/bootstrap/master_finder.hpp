// Finding rank 0's port, attempt after attempt, and saying why the last one failed.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <future>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "lockstep/comm/detail/bootstrap/meeting.hpp"
#include "lockstep/comm/detail/bootstrap/torch_store.hpp"

namespace lockstep::detail {

/// Its calls block up to 20 ms for the resolver, and up to 2 s for torchrun's store.
LOCKSTEP_LAZY
class master_finder {
 public:
  explicit master_finder(const meeting_terms& terms) : terms_(terms) {}

  [[nodiscard]] bool is_due() const noexcept { return now() >= next_attempt_; }
  [[nodiscard]] const std::string& cause() const noexcept { return cause_; }
  /// Whether MASTER_PORT has answered as no store would. Trying again is of no use then.
  [[nodiscard]] bool is_hopeless() const noexcept { return is_hopeless_; }

  /// Such as "port 20417 of node0 (10.0.0.1)".
  [[nodiscard]] std::string place() const { return text("port ", port_, " of ", host_); }

  /// A socket that is connecting, or none.
  descriptor dial() {
    const ip_address* const address = next_address();
    if (address == nullptr) return {};
    // The store is read for each attempt, since a restarted job first finds its old port there.
    port_ = terms_.port != 0 ? terms_.port : use_store(*address, 0);
    if (port_ == 0) return {};
    descriptor socket = address->dial(port_);
    if (!socket) could_not_connect(system_message(errno));
    return socket;
  }

  /// As rank 0: says whether `port` is now in torchrun's store.
  bool publish(int port) {
    const ip_address* const address = next_address();
    return address != nullptr && use_store(*address, port) == port;
  }

  void could_not_connect(std::string_view why) {
    const bool all_loopback =
        std::all_of(addresses_.begin(), addresses_.end(),
                    [](const ip_address& each) { return each.is_loopback(); });
    failed(text("cannot connect to ", place(), ": ", why),
           all_loopback && !terms_.is_one_machine()
               ? text("MASTER_ADDR resolves to loopback on ", terms_.host,
                      ", which reaches no other machine, so unless rank 0 is on this one, give "
                      "its real address or correct /etc/hosts")
               : "check that rank 0 started, that MASTER_ADDR names its machine, and that no "
                 "firewall blocks the port");
  }

  void failed(std::string_view what, std::string_view remedy) {
    cause_ = text(what, "; ", remedy);
    if (next_ < addresses_.size()) return;
    next_attempt_ = now() + pause_;
    pause_ = std::min(0.25, 1.3 * pause_);
  }

 private:
  /// Asks on a thread of its own, since a silent name server can outlast the deadline.
  bool has_answer(const std::string& name) {
    if (!lookup_.valid()) {
      const auto task =
          std::make_shared<std::packaged_task<resolution()>>([name] { return resolve(name); });
      lookup_ = task->get_future();
      try {
        names_loopback(name) ? (*task)() : std::thread([task] { (*task)(); }).detach();
      } catch (const std::system_error&) {
        (*task)();  // The system has no thread to give.
      }
    }
    if (lookup_.wait_for(std::chrono::milliseconds(20)) == std::future_status::ready) return true;
    if (addresses_.empty() && cause_.empty()) {
      failed(text("MASTER_ADDR is ", name, ", and the name server of ", terms_.host,
                  " has not answered"),
             "give rank 0's address, or check /etc/resolv.conf");
    }
    return false;
  }

  /// A name that does not resolve is tried again: a cluster's DNS can lag behind its machines.
  const ip_address* next_address() {
    const std::string& name = terms_.world.master_address;
    if (next_ == addresses_.size()) next_ = 0;
    if (next_ == 0 && now() >= next_lookup_ && has_answer(name)) {
      resolution found = lookup_.get();
      addresses_ = std::move(found.addresses);
      next_lookup_ = now() + 1;
      if (addresses_.empty()) {
        failed(text("MASTER_ADDR is ", name, ", which does not resolve on ", terms_.host, ": ",
                    found.fault),
               "give rank 0's address, or a name that every machine knows");
      }
    }
    if (addresses_.empty()) return nullptr;
    const ip_address& address = addresses_[next_++];
    host_ = address.numeric() == name ? name : text(name, " (", address.numeric(), ")");
    return &address;
  }

  int use_store(const ip_address& address, int new_port) {
    const int store_port = *terms_.world.master_port;
    const store_answer answer = ask_store(address, store_port, terms_.world.job, new_port, 2);
    const std::string store = text("torchrun's store at port ", store_port, " of ", host_);
    is_hopeless_ = answer.is_other_server;
    if (is_hopeless_) {
      failed(text("what should be ", store, " is some other server: ", answer.fault),
             "check MASTER_ADDR and MASTER_PORT");
    } else if (!answer.fault.empty()) {
      failed(text("cannot use ", store, ": ", answer.fault), "set LOCKSTEP_PORT to do without it");
    } else if (answer.port == 0) {
      failed(text("rank 0 has not put its port in ", store), "check that it started");
    }
    return answer.port;
  }

  const meeting_terms& terms_;
  std::vector<ip_address> addresses_;
  std::future<resolution> lookup_;
  std::size_t next_ = 0;
  std::string host_;
  int port_ = 0;
  std::string cause_;
  bool is_hopeless_ = false;
  double next_lookup_ = 0;
  double next_attempt_ = 0;
  double pause_ = 0.01;
};

}  // namespace lockstep::detail
