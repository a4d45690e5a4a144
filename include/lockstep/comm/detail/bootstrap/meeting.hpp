// Where and under which terms the ranks of several machines meet.
#pragma once

#include <sys/random.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/comm/detail/bootstrap/frames.hpp"
#include "lockstep/comm/detail/bootstrap/tcp_socket.hpp"
#include "lockstep/comm/detail/bootstrap/world.hpp"
#include "lockstep/core/detail/clock.hpp"
#include "lockstep/core/detail/codec/sha256.hpp"

namespace lockstep::detail {

struct meeting_terms {
  world_description world;
  int port = 0;  ///< 0 if rank 0 picks one, and publishes it in torchrun's store.
  std::string token = {};
  double silence_limit = 30;
  std::string host = this_host();

  [[nodiscard]] bool is_one_machine() const noexcept { return world.local_size == world.size; }

  /// What `speaker`, "relay" or "master", sends to prove that it holds the token.
  [[nodiscard]] std::string proof(std::string_view speaker, std::string_view nonces) const {
    return hmac(token, body_writer().add(speaker).add(nonces).add(world.job));
  }

  /// Only ranks that would all get the same answer from the master share a relay.
  [[nodiscard]] std::string relay_name() const {
    const std::string alike = hmac(token, body_writer()
                                              .add(link_version)
                                              .add(world.job)
                                              .add(world.size)
                                              .add(world.node_rank.value_or(-1))
                                              .add(world.master_address)
                                              .add(port)
                                              .add(host));
    return text("lockstep/", ::geteuid(), "/relay/", in_hex(alike.substr(0, 12)));
  }
};

/// Each time another. It falls back on the clock only where a sandbox forbids the system call.
LOCKSTEP_LAZY
std::string make_nonce() {
  std::string nonce(16, '\0');
  return ::getrandom(nonce.data(), nonce.size(), 0) == 16 ? nonce : text(now(), "/", ::getpid());
}

/// Differs between any two processes, even in containers that each call theirs number 1.
LOCKSTEP_LAZY
LOCKSTEP_SHARED std::int64_t this_process() {
  static const std::string first_use = make_nonce();
  return digest().add(first_use).add(::getpid()).value();
}

/// A peer's word for its host, fit to print.
LOCKSTEP_LAZY
std::string host_label(std::string_view name) {
  return is_host_name(name) ? std::string(name) : quoted(name);
}

/// Below the ports that Linux gives to outgoing connections, and those that PyTorch defaults to.
LOCKSTEP_LAZY
int port_of_job(std::int64_t job) noexcept {
  return 20000 + static_cast<int>(static_cast<std::uint64_t>(job) % 3000);
}

/// Nothing if the ranks are all on this machine and need no port.
LOCKSTEP_LAZY
std::optional<meeting_terms> plan_meeting(const call_info& call, world_description world,
                                          double timeout) {
  if (world.size == 1) return std::nullopt;
  const auto fixed_port = read_number(call, "LOCKSTEP_PORT", 1, 65535);
  if (!world.local_size && world.master_address.empty()) world.local_size = world.size;
  const bool is_here =
      world.local_size ? world.local_size == world.size : names_loopback(world.master_address);
  if (is_here && !fixed_port) return std::nullopt;
  if (is_here && world.master_address.empty()) world.master_address = "127.0.0.1";
  if (world.master_address.empty()) {
    call.refuse_launch(
        "MASTER_ADDR",
        text(
            "MASTER_ADDR is not set, but only ", *world.local_size, " of the ", world.size,
            " ranks are on this machine; set it to rank 0's host on every rank",
            world.launcher == launcher_kind::open_mpi ? ", as by mpirun -x MASTER_ADDR=host" : ""));
  }
  const bool has_store =
      world.launcher == launcher_kind::torchrun && world.master_port > 0 &&
      lower_case(read_variable("TORCHELASTIC_USE_AGENT_STORE").value_or("")) == "true";
  if (has_store && fixed_port == world.master_port) {
    call.refuse_launch("LOCKSTEP_PORT", text("LOCKSTEP_PORT is ", *fixed_port,
                                             ", as is MASTER_PORT, which torchrun's store holds; "
                                             "give it another number, or unset it"));
  }
  const int port = fixed_port.value_or(has_store ? 0 : port_of_job(world.job));
  return meeting_terms{std::move(world), port,
                       std::string(read_variable("LOCKSTEP_TOKEN").value_or("")),
                       std::clamp(timeout / 2, 1.0, 30.0)};
}

}  // namespace lockstep::detail
