// The master's side of the TCP handshake. It admits the relays that prove the token, and tells
// every other client why not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/comm/detail/bootstrap/event_loop.hpp"
#include "lockstep/comm/detail/bootstrap/tcp_config.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_acceptor : public event_loop {
 public:
  LOCKSTEP_COLD basic_acceptor(const call_info& call, const tcp_config& config, descriptor listener)
      : event_loop(call, config.world.job, std::move(listener)), config_(config) {}

  LOCKSTEP_COLD void on_accept(descriptor socket) override {
    const ip_address address(socket, ::getpeername);
    const connection_id id = add_connection(std::move(socket), true);
    handshake& client = handshakes_[id];
    client.address = address.numeric();
    client.is_loopback = address.is_loopback();
    evictable_[id];
    if (evictable_.size() > most_evictable) evict_oldest();
  }

 protected:
  [[nodiscard]] const tcp_config& config() const noexcept { return config_; }
  /// The last thing that went wrong for a lockstep client. It may explain a missing rank.
  [[nodiscard]] std::string& last_problem() noexcept { return last_problem_; }

  [[nodiscard]] LOCKSTEP_COLD std::string likely_cause() const {
    if (!last_problem_.empty()) return text("meanwhile, ", last_problem_);
    if (!only_loopback_ || config_.is_one_machine()) {
      return text(
          "check that every rank started, with the same MASTER_ADDR and MASTER_PORT, and see "
          "their output");
    }
    return text("check that every rank started; and MASTER_ADDR, ", config_.world.master_address,
                ", resolves to loopback on rank 0's machine, so any other machine needs its real "
                "address");
  }

  LOCKSTEP_COLD void expire_handshakes() {
    while (!handshakes_.empty()) {
      const auto [id, oldest] = *handshakes_.begin();
      if (now() <= oldest.since + handshake_timeout) return;
      refuse_with_http(id, text("did not greet it within ", handshake_timeout, " s"));
    }
  }

 private:
  /// `name` is the machine's host name and address.
  virtual void on_admitted(connection_id id, const std::string& name) = 0;
  virtual void on_machine_frame(connection_id id, frame_kind kind, body_reader& body) = 0;
  virtual void on_machine_end(connection_id id, const bad_frame* violation) = 0;
  /// A caller waits, and no stranger holds a descriptor that could be taken back for it.
  virtual void on_full() = 0;

  static constexpr double handshake_timeout = 10;
  /// Past this many connections that are not known to be of this job, the oldest is closed.
  static constexpr std::size_t most_evictable = 256;

  struct handshake {
    double since = now();
    std::string address;
    bool is_loopback = false;
    std::string name;
    std::string nonces;  ///< Empty until its hello.
    std::int64_t world_size = 0;
  };

  void on_frame(connection_id id, frame_kind kind, body_reader& body) final {
    handshake* const client = handshakes_.find(id);
    if (client == nullptr) return on_machine_frame(id, kind, body);
    if (kind != (client->nonces.empty() ? frame_kind::hello : frame_kind::proof)) {
      reject_frame("a frame out of turn");
    }
    kind == frame_kind::hello ? send_challenge(id, *client, body) : check_proof(id, *client, body);
  }

  LOCKSTEP_COLD void send_challenge(connection_id id, handshake& client, body_reader& hello) {
    client.world_size = hello.number();
    client.name = text(printable_host(hello.bytes()), " (", client.address, ")");
    const std::string nonce = make_nonce();
    client.nonces = text(hello.bytes(), nonce);
    send(id, frame_kind::challenge, body_writer().add(nonce));
    if (handshakes_.size() <= most_evictable + static_cast<std::size_t>(config_.world.size)) {
      evictable_.erase(id);
    }
  }

  LOCKSTEP_COLD void check_proof(connection_id id, const handshake& client, body_reader& proof) {
    if (!same_secret(proof.bytes(), config_.proof("relay", client.nonces))) {
      refuse(id, "LOCKSTEP_TOKEN",
             text("LOCKSTEP_TOKEN on ", client.name,
                  " is not rank 0's; give every rank the same, or none of them one"));
    } else if (client.world_size != config_.world.size) {
      refuse(
          id, "WORLD_SIZE",
          text("a rank on ", client.name, " has WORLD_SIZE ", client.world_size, " but rank 0 has ",
               config_.world.size, "; give every rank the same, and each job its own port"));
    } else {
      at(id).allow_long_frames();
      only_loopback_ = only_loopback_ && client.is_loopback;
      evictable_.erase(id);
      send(id, frame_kind::admitted,
           body_writer().add(config_.proof("master", client.nonces)).add(config_.host));
      on_admitted(id, client.name);
    }
    handshakes_.erase(id);
  }

  LOCKSTEP_COLD void on_end(connection_id id, const bad_frame* violation) final {
    const handshake* const client = handshakes_.find(id);
    if (client == nullptr) return on_machine_end(id, violation);
    if (violation != nullptr) {
      const std::string who = text("a process on ", client->address, " ", violation->what());
      if (violation->kind == bad_frame::cause::other_version) {
        refuse(id, "", text(who, "; build every rank from the same lockstep"));
      } else if (violation->kind == bad_frame::cause::other_job) {
        refuse(id, "LOCKSTEP_PORT",
               text(who,
                    " than the rank 0 at this port; give each job its own LOCKSTEP_PORT, and all "
                    "ranks of one the same MASTER_PORT and LOCKSTEP_JOB"));
      } else {
        refuse_with_http(id, violation->what());
      }
    }
    handshakes_.erase(id);
  }

  LOCKSTEP_COLD void refuse(connection_id id, std::string_view setting, const std::string& reason) {
    send(id, frame_kind::refusal, body_writer().add(setting).add(reason));
    close_gracefully(id);
    last_problem_ = reason;
  }

  /// For a client that is not lockstep. Browsers and probes show HTTP, and any other can print it.
  LOCKSTEP_COLD void refuse_with_http(connection_id id, std::string_view what_it_did) {
    at(id).send_unframed(text("HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\n",
                              "This port is a lockstep rendezvous, and you ", what_it_did,
                              ". PyTorch's store belongs at MASTER_PORT, and LOCKSTEP_PORT must ",
                              "be another.\n"));
    close_gracefully(id);
    handshakes_.erase(id);
  }

  LOCKSTEP_COLD void evict_oldest() {
    const connection_id oldest = (*evictable_.begin()).id;
    evictable_.erase(oldest);
    if (handshakes_.find(oldest) != nullptr) {
      refuse_with_http(oldest, "said nothing while others waited");
    }
    close_now(oldest);
  }

  LOCKSTEP_COLD void on_no_descriptor() final {
    if (evictable_.empty() && handshakes_.empty()) return on_full();
    // A relay greets at once, but its hello may not have been read yet.
    while (!evictable_.empty()) {
      const handshake* const oldest = handshakes_.find((*evictable_.begin()).id);
      if (oldest != nullptr && now() < oldest->since + 0.5) return;
      evict_oldest();
    }
  }

  tcp_config config_;
  id_map<handshake> handshakes_;    // Those in progress, oldest first.
  id_map<std::int64_t> evictable_;  // Used as a set.
  std::string last_problem_;
  bool only_loopback_ = true;
};
using acceptor = basic_acceptor<>;

}  // namespace lockstep::detail
