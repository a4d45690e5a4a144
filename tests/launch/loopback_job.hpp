// Several "machines" on loopback: ranks with different node ranks do not share a relay.
#pragma once

#include <lockstep/comm/connect.hpp>
#include <lockstep/comm/detail/bootstrap/tcp_socket.hpp>
#include <lockstep/reduce/send.hpp>
#include <string>

#include "support/transports.hpp"

/// Orders events between two of a test's processes.
inline void signal_to(ls::communicator& script, int rank) {
  ls::cpu_executor exec;
  const auto nothing = flat_of({0});
  ls::send(exec, script, nothing, {.to = rank});
}

inline void await_signal(ls::communicator& script, int rank) {
  ls::cpu_executor exec;
  auto nothing = flat_of({0});
  ls::receive(exec, script, nothing, {.from = rank});
}

/// A free port in LOCKSTEP_PORT. The socket is bound but does not listen, which keeps other
/// programs off the port and still lets rank 0 take it.
class loopback_job {
 public:
  loopback_job()
      : reserved_(reserve()),
        port_(ls::detail::ip_address(reserved_, ::getsockname).port()),
        variable_("LOCKSTEP_PORT", ls::detail::text(port_).c_str()) {}

  [[nodiscard]] int port() const { return port_; }

  /// Machines of `per_machine` ranks each.
  [[nodiscard]] ls::world_description world(int rank, int size, int per_machine = 2) const {
    const int node = rank / per_machine;
    return {.rank = rank,
            .size = size,
            .local_size = std::min(per_machine, size - node * per_machine),
            .node_rank = node,
            .master_address = "127.0.0.1",
            .job = port_};
  }

  /// One process for each rank. `script` is a separate group through which a test orders events.
  void run(int size, const std::function<void(ls::communicator&, ls::communicator& script)>& body,
           const ls::communicator_options& options = test_options(), int per_machine = 2) const {
    over_processes::run(size, [&](ls::communicator& script) {
      ls::communicator comm = ls::connect_as(world(script.rank(), size, per_machine), options);
      body(comm, script);
    });
  }

  static ls::detail::ip_address address() {
    return ls::detail::resolve("127.0.0.1").addresses.at(0);
  }

 private:
  static ls::detail::descriptor reserve() {
    ls::detail::descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int yes = 1;
    ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    sockaddr_in any = {};
    any.sin_family = AF_INET;
    EXPECT(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&any), sizeof any) == 0);
    return socket;
  }

  ls::detail::descriptor reserved_;
  int port_;
  scoped_variable variable_;
};
