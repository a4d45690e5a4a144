// A relay's connection to the master: it connects until the handshake succeeds, and then exchanges
// heartbeats.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "lockstep/comm/detail/bootstrap/event_loop.hpp"
#include "lockstep/comm/detail/bootstrap/master_finder.hpp"
#include "lockstep/comm/detail/bootstrap/messages.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_connector : public event_loop {
 public:
  LOCKSTEP_COLD basic_connector(const call_info& call, const tcp_config& config,
                                descriptor listener)
      : event_loop(call, config.world.job, std::move(listener)),
        config_(config),
        finder_(config_) {}

  /// `socket` is connected, or connecting, to the master.
  LOCKSTEP_COLD void start_handshake(descriptor socket) {
    master_ = add_connection(std::move(socket), true);
    nonces_ = make_nonce();
    stage_ = stage::sent_hello;
    // The empty line makes a line-based server answer, so that the error can quote it.
    send(master_, frame_kind::hello,
         body_writer().add(config_.world.size).add(config_.host).add(nonces_).add("\r\n\r\n"));
  }

  void stop_connecting() noexcept { may_connect_ = false; }

 protected:
  [[nodiscard]] const tcp_config& config() const noexcept { return config_; }
  [[nodiscard]] bool is_connecting() const noexcept {
    return may_connect_ && stage_ == stage::disconnected;
  }
  [[nodiscard]] bool is_admitted() const noexcept { return stage_ == stage::admitted; }
  [[nodiscard]] const std::string& master_name() const noexcept { return master_name_; }

  [[nodiscard]] LOCKSTEP_COLD std::string why_not_admitted() const {
    if (!finder_.cause().empty() || stage_ == stage::disconnected) return finder_.cause();
    return text("no answer from ", finder_.endpoint(),
                " yet; check that rank 0 listens there, and ", "that no firewall blocks the port");
  }

  void send_to_master(frame_kind kind, std::string_view body) {
    if (is_admitted()) send(master_, kind, body);
  }

  /// Keeps up the heartbeats, or makes the next attempt to connect.
  LOCKSTEP_COLD void maintain_connection() {
    if (is_admitted() && has_gone_silent(master_, config_.silence_limit)) {
      disconnect();
      on_master_lost(text(master_name_, " went silent: nothing has come from it for ",
                          config_.silence_limit, " s; check that it is up, and the network"));
    }
    if (stage_ != stage::disconnected && !is_admitted() &&
        now() > at(master_).received_at() + time_to_answer) {
      at(master_).was_connected() ? blame_listener("says nothing")
                                  : finder_.could_not_connect("no answer");
      disconnect();
    }
    if (!is_connecting() || (is_stopping() && !turns_callers_away()) || !finder_.is_due()) return;
    // The resolver and the store would take a lack of descriptors for a fault of the network.
    if (!open_socket(AF_UNIX, SOCK_STREAM) && is_lack_of_files(errno)) return on_no_descriptor();
    if (descriptor socket = finder_.connect()) return start_handshake(std::move(socket));
    if (finder_.is_hopeless()) give_up("MASTER_PORT", finder_.cause());
  }

 private:
  virtual void on_admitted() = 0;
  virtual void on_refused(std::string_view setting, std::string_view reason) = 0;
  virtual void on_master_frame(frame_kind kind, body_reader& body) = 0;
  /// The connection has ended after the handshake. It is made again unless `stop_connecting` is
  /// called.
  virtual void on_master_lost(const std::string& reason) = 0;
  virtual void on_rank_frame(connection_id id, frame_kind kind, body_reader& body) = 0;
  virtual void on_rank_end(connection_id id) = 0;
  void on_no_descriptor() override = 0;

  enum class stage { disconnected, sent_hello, sent_proof, admitted };
  static constexpr double time_to_answer = 5;

  void on_frame(connection_id id, frame_kind kind, body_reader& body) final {
    if (id != master_) return on_rank_frame(id, kind, body);
    is_admitted() ? on_master_frame(kind, body) : continue_handshake(kind, body);
  }

  LOCKSTEP_COLD void continue_handshake(frame_kind kind, body_reader& body) {
    if (kind == frame_kind::refusal) {
      const std::string setting = body.message();
      return give_up(setting, text("the rendezvous at ", finder_.endpoint(),
                                   " refused this rank: ", body.message()));
    }
    if (kind != (stage_ == stage::sent_hello ? frame_kind::challenge : frame_kind::admitted)) {
      reject_frame("a frame out of turn");
    }
    if (kind == frame_kind::challenge) {
      nonces_ += body.bytes();
      stage_ = stage::sent_proof;
      return send(master_, frame_kind::proof, body_writer().add(config_.proof("relay", nonces_)));
    }
    if (!same_secret(body.bytes(), config_.proof("master", nonces_))) {
      return give_up("LOCKSTEP_TOKEN", text("the listener at ", finder_.endpoint(),
                                            " cannot prove LOCKSTEP_TOKEN, so it is not rank 0"));
    }
    master_name_ = text("machine ", printable_host(body.bytes()), " (",
                        finder_.name().empty() ? config_.world.master_address : finder_.name(),
                        "), with rank 0,");
    stage_ = stage::admitted;
    at(master_).allow_long_frames();
    on_admitted();
  }

  LOCKSTEP_COLD void on_end(connection_id id, const bad_frame* violation) final {
    if (id != master_) return on_rank_end(id);
    const connection& ended = at(id);  // It lasts until the end of the step.
    const bool was_admitted = is_admitted();
    disconnect();
    if (was_admitted) {
      finder_.failed(text("rank 0 was at ", finder_.endpoint(), " and left again"),
                     "see its output");
      on_master_lost(
          violation != nullptr ? text(master_name_, " ", violation->what())
          : ended.was_closed_by_peer()
              ? text(rank_died, ", and it carried the control link")
              : text(master_name_, " went silent: ", system_message(ended.error_code())));
    } else if (violation != nullptr) {
      blame_listener(text("is some other server: it ", violation->what()));
      // A malformed frame is worth another try: a socket can connect to itself, and then receives
      // its own hello.
      if (violation->kind != bad_frame::cause::malformed) give_up("LOCKSTEP_PORT", finder_.cause());
    } else if (ended.was_connected()) {
      blame_listener("hung up");
    } else {
      finder_.could_not_connect(system_message(ended.error_code()));
    }
  }

  LOCKSTEP_COLD void blame_listener(std::string_view what_it_did) {
    finder_.failed(text("the listener at ", finder_.endpoint(), " ", what_it_did),
                   "check MASTER_ADDR, and set LOCKSTEP_PORT to a port that is free there");
  }

  /// Refuses the ranks, unless the port came from torchrun's store, which can hold an earlier
  /// run's, or the host was a guess.
  LOCKSTEP_COLD void give_up(std::string_view setting, const std::string& reason) {
    disconnect();
    if (config_.port == 0 && setting == "LOCKSTEP_PORT") {
      return finder_.failed(
          text("the port in torchrun's store is stale: ", finder_.endpoint(), " is not this job's"),
          "check that rank 0 started");
    }
    if (finder_.is_elsewhere() && setting == "LOCKSTEP_PORT")
      return finder_.could_not_connect(reason);
    stop_connecting();
    on_refused(setting, reason);
  }

  void disconnect() {
    close_now(std::exchange(master_, no_connection));
    stage_ = stage::disconnected;
  }

  tcp_config config_;
  master_finder finder_;
  connection_id master_ = no_connection;
  stage stage_ = stage::disconnected;
  std::string nonces_;
  std::string master_name_;
  bool may_connect_ = true;
};
using connector = basic_connector<>;

}  // namespace lockstep::detail
