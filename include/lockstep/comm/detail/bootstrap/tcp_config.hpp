// The settings of the TCP rendezvous, and whether a job needs one.
#pragma once

#include <sys/random.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/detail/bootstrap/frames.hpp"
#include "lockstep/comm/detail/bootstrap/local_job.hpp"
#include "lockstep/comm/detail/bootstrap/tcp_socket.hpp"
#include "lockstep/core/detail/clock.hpp"
#include "lockstep/core/detail/codec/hex.hpp"
#include "lockstep/core/detail/codec/sha256.hpp"

namespace lockstep::detail {

struct tcp_config {
  world_description world;
  int port = 0;  ///< 0 if rank 0 picks one, and publishes it in torchrun's store.
  std::string token = {};
  double silence_limit = 30;  ///< Seconds after which a silent machine counts as lost.
  std::string host = {};
  /// Where rank 0 may be, if not at the master's address.
  std::vector<std::string> other_hosts = {};

  [[nodiscard]] bool is_one_machine() const noexcept { return world.local_size == world.size; }

  /// What `role`, "relay" or "master", sends to prove that it holds the token.
  LOCKSTEP_LAZY
  [[nodiscard]] LOCKSTEP_COLD std::string proof(std::string_view role,
                                                std::string_view nonces) const {
    return hmac(token, body_writer().add(role).add(nonces).add(world.job));
  }

  /// The relay's socket name. Only ranks that would get the same answer from the master share it.
  LOCKSTEP_LAZY
  [[nodiscard]] LOCKSTEP_COLD std::string relay_name() const {
    const std::string hash = hmac(token, body_writer()
                                             .add(protocol_version)
                                             .add(world.job)
                                             .add(world.size)
                                             .add(world.node_rank.value_or(-1))
                                             .add(world.master_address)
                                             .add(port)
                                             .add(host));
    return text("lockstep/", ::geteuid(), "/relay/", in_hex({hash.data(), 12}));
  }
};

/// 16 random bytes. It falls back on the clock only where a sandbox forbids the system call.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::string make_nonce() {
  std::string nonce(16, '\0');
  return ::getrandom(nonce.data(), nonce.size(), 0) == 16 ? nonce : text(now(), "/", ::getpid());
}

/// Differs between any two processes, even in containers that each call theirs number 1.
LOCKSTEP_LAZY
LOCKSTEP_SHARED std::int64_t this_process() {
  static const std::string first_use = make_nonce();
  return digest().add(first_use).add(::getpid()).value();
}

/// The host name that a peer has sent, made safe to print.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::string printable_host(std::string_view name) {
  return is_host_name(name) ? text(name) : quoted(name);
}

/// Below the ports that Linux gives to outgoing connections, and those that PyTorch defaults to.
LOCKSTEP_LAZY
int port_of_job(std::int64_t job) noexcept {
  return 20000 + static_cast<int>(static_cast<std::uint64_t>(job) % 3000);
}

LOCKSTEP_LAZY
LOCKSTEP_COLD bool is_on_this_machine(const world_description& world) {
  if (world.local_size) return world.local_size == world.size;
  return world.master_address.empty() || names_loopback(world.master_address);
}

/// Whether the job spans machines, or LOCKSTEP_PORT asks for a port all the same.
LOCKSTEP_LAZY
LOCKSTEP_COLD bool needs_tcp(const call_info& call, const world_description& world) {
  return world.size > 1 &&
         (read_number(call, "LOCKSTEP_PORT", 1, 65535) || !is_on_this_machine(world));
}

LOCKSTEP_LAZY
LOCKSTEP_COLD tcp_config make_tcp_config(const call_info& call, const world_description& given,
                                         double timeout) {
  tcp_config config{given, 0, text(read_variable("LOCKSTEP_TOKEN").value_or("")),
                    std::clamp(timeout / 2, 1.0, 30.0), this_host()};
  world_description& world = config.world;
  const auto fixed_port = read_number(call, "LOCKSTEP_PORT", 1, 65535);
  if (world.master_address.empty() && is_on_this_machine(world)) {
    world.local_size = world.size;
    world.master_address = "127.0.0.1";
  }
  if (world.master_address.empty()) {
    call.refuse_launch(
        "MASTER_ADDR",
        text(
            "MASTER_ADDR is not set, but only ", *world.local_size, " of the ", world.size,
            " ranks are on this machine; set it to rank 0's host on every rank",
            world.launcher == launcher_kind::open_mpi ? ", as by mpirun -x MASTER_ADDR=host" : ""));
  }
  if (world.launcher == launcher_kind::slurm && !is_set("MASTER_ADDR")) {
    const std::vector<std::string> nodes = read_step_nodes(call);
    if (!nodes.empty() && nodes.front() == world.master_address) {
      config.other_hosts.assign(nodes.begin() + 1, nodes.end());
    }
  }
  const bool has_store =
      world.launcher == launcher_kind::torchrun && world.master_port > 0 &&
      lower_case(read_variable("TORCHELASTIC_USE_AGENT_STORE").value_or("")) == "true";
  if (has_store && fixed_port == world.master_port) {
    call.refuse_launch("LOCKSTEP_PORT", text("LOCKSTEP_PORT is ", *fixed_port,
                                             ", as is MASTER_PORT, which torchrun's store holds; "
                                             "give it another number, or unset it"));
  }
  config.port = fixed_port.value_or(has_store ? 0 : port_of_job(world.job));
  return config;
}

}  // namespace lockstep::detail
