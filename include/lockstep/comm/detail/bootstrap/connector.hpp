// A machine's line to the master: dialling until it is admitted, and watching it from then on.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "lockstep/comm/detail/bootstrap/event_loop.hpp"
#include "lockstep/comm/detail/bootstrap/master_finder.hpp"
#include "lockstep/comm/detail/bootstrap/messages.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class connector : public event_loop<> {
 public:
  connector(const call_info& call, meeting_terms terms, descriptor listener)
      : event_loop(call, terms.world.job, std::move(listener)),
        terms_(std::move(terms)),
        finder_(terms_) {}

  /// Greets the master over `socket`, as after dialling it.
  void call_master(descriptor socket) {
    master_ = add_line(std::move(socket), true);
    nonces_ = make_nonce();
    stage_ = stage::greeted;
    // The empty line makes a server that reads lines answer, so that its words can be quoted.
    send(master_, frame_kind::hello,
         body_writer().add(terms_.world.size).add(terms_.host).add(nonces_).add("\r\n\r\n"));
  }

  void stop_dialling() noexcept { dials_ = false; }

 protected:
  [[nodiscard]] const meeting_terms& terms() const noexcept { return terms_; }
  [[nodiscard]] bool is_dialling() const noexcept { return dials_ && stage_ == stage::apart; }
  [[nodiscard]] bool is_admitted() const noexcept { return stage_ == stage::admitted; }
  [[nodiscard]] const std::string& master_name() const noexcept { return master_name_; }

  [[nodiscard]] std::string why_not_admitted() const {
    if (!finder_.cause().empty() || stage_ == stage::apart) return finder_.cause();
    return text("no answer from ", finder_.place(), " yet; check that rank 0 listens there, and ",
                "that no firewall blocks the port");
  }

  void send_up(frame_kind kind, std::string_view body) {
    if (is_admitted()) send(master_, kind, body);
  }

  /// Keeps up the heartbeats, or makes the next attempt.
  void tend_line() {
    if (is_admitted() && has_gone_silent(master_, terms_.silence_limit)) {
      part();
      on_master_lost(text(master_name_, " went silent: nothing has come from it for ",
                          terms_.silence_limit, " s; check that it is up, and the network"));
    }
    if (stage_ != stage::apart && !is_admitted() &&
        now() > at(master_).heard_at() + time_to_answer) {
      at(master_).was_connected() ? blame_listener("says nothing")
                                  : finder_.could_not_connect("no answer");
      part();
    }
    if (!is_dialling() || is_stopping() || !finder_.is_due()) return;
    if (descriptor socket = finder_.dial()) return call_master(std::move(socket));
    if (finder_.is_hopeless()) give_up("MASTER_PORT", finder_.cause());
  }

 private:
  virtual void on_admitted() = 0;
  virtual void on_refused(std::string_view setting, std::string_view reason) = 0;
  virtual void on_master_frame(frame_kind kind, body_reader& body) = 0;
  /// The line has ended after it was admitted. It is dialled again unless `stop_dialling` is
  /// called.
  virtual void on_master_lost(const std::string& reason) = 0;
  virtual void on_rank_frame(line_id id, frame_kind kind, body_reader& body) = 0;
  virtual void on_rank_end(line_id id) = 0;

  enum class stage { apart, greeted, proved, admitted };
  static constexpr double time_to_answer = 5;

  void on_frame(line_id id, frame_kind kind, body_reader& body) final {
    if (id != master_) return on_rank_frame(id, kind, body);
    if (is_admitted()) return on_master_frame(kind, body);
    if (kind == frame_kind::refusal) {
      const std::string setting = body.message();
      return give_up(setting, text("the rendezvous at ", finder_.place(),
                                   " refused this rank: ", body.message()));
    }
    if (kind != (stage_ == stage::greeted ? frame_kind::challenge : frame_kind::admitted)) {
      reject_frame("a frame out of turn");
    }
    if (kind == frame_kind::challenge) {
      nonces_ += body.bytes();
      stage_ = stage::proved;
      return send(master_, frame_kind::proof, body_writer().add(terms_.proof("relay", nonces_)));
    }
    if (!same_secret(body.bytes(), terms_.proof("master", nonces_))) {
      return give_up("LOCKSTEP_TOKEN", text("the listener at ", finder_.place(),
                                            " cannot prove LOCKSTEP_TOKEN, so it is not rank 0"));
    }
    master_name_ = text("machine ", host_label(body.bytes()), " (", terms_.world.master_address,
                        "), with rank 0,");
    stage_ = stage::admitted;
    at(master_).trust();
    on_admitted();
  }

  void on_end(line_id id, const bad_frame* guilty) final {
    if (id != master_) return on_rank_end(id);
    const int fault = at(id).fault();
    const bool was_connected = at(id).was_connected();
    const bool was_admitted = is_admitted();
    part();
    if (was_admitted) {
      finder_.failed(text("rank 0 was at ", finder_.place(), " and left again"), "see its output");
      on_master_lost(guilty != nullptr ? text(master_name_, " ", guilty->what())
                     : fault == 0 || fault == ECONNRESET || fault == EPIPE
                         ? text(rank_died, ", and it carried the control link")
                         : text(master_name_, " went silent: ", system_message(fault)));
    } else if (guilty != nullptr) {
      blame_listener(text("is some other server: it ", guilty->what()));
      // A socket can meet itself and hear its own hello; the store can hold an earlier run's port.
      if (guilty->kind != bad_frame::fault::malformed) give_up("LOCKSTEP_PORT", finder_.cause());
    } else if (was_connected) {
      blame_listener("hung up");
    } else {
      finder_.could_not_connect(system_message(fault));
    }
  }

  void blame_listener(std::string_view deed) {
    finder_.failed(text("the listener at ", finder_.place(), " ", deed),
                   "check MASTER_ADDR, and set LOCKSTEP_PORT to a port that is free there");
  }

  void give_up(std::string_view setting, const std::string& reason) {
    part();
    if (terms_.port == 0 && setting == "LOCKSTEP_PORT") {
      return finder_.failed(
          text("the port in torchrun's store is stale: ", finder_.place(), " is not this job's"),
          "check that rank 0 started");
    }
    stop_dialling();
    on_refused(setting, reason);
  }

  void part() {
    drop(std::exchange(master_, no_line));
    stage_ = stage::apart;
  }

  meeting_terms terms_;
  master_finder<> finder_;
  line_id master_ = no_line;
  stage stage_ = stage::apart;
  std::string nonces_;
  std::string master_name_;
  bool dials_ = true;
};

}  // namespace lockstep::detail
