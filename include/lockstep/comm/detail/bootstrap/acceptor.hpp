// The master's port. It lets in the machines that prove the token, and tells all others why not.
#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/comm/detail/bootstrap/event_loop.hpp"
#include "lockstep/comm/detail/bootstrap/meeting.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class acceptor : public event_loop<> {
 public:
  acceptor(const call_info& call, meeting_terms terms, descriptor listener)
      : event_loop(call, terms.world.job, std::move(listener)), terms_(std::move(terms)) {}

  void greet(descriptor socket) final {
    const ip_address address(socket, ::getpeername);
    const line_id id = add_line(std::move(socket), true);
    callers_[id].address = address.numeric();
    callers_[id].is_loopback = address.is_loopback();
    unknown_.push_back(id);
    if (unknown_.size() > most_unknown) evict_oldest();
  }

 protected:
  [[nodiscard]] const meeting_terms& terms() const noexcept { return terms_; }
  /// The last thing that went wrong for a caller that was lockstep. It may explain an absence.
  [[nodiscard]] std::string& last_trouble() noexcept { return last_trouble_; }

  [[nodiscard]] std::string likely_cause() const {
    if (!last_trouble_.empty()) return "meanwhile, " + last_trouble_;
    if (!only_loopback_ || terms_.is_one_machine()) {
      return "check that every rank started, with the same MASTER_ADDR and MASTER_PORT, and see "
             "their output";
    }
    return text("check that every rank started; and MASTER_ADDR, ", terms_.world.master_address,
                ", resolves to loopback on rank 0's machine, so any other machine needs its real "
                "address");
  }

  void refuse(line_id id, std::string_view setting, const std::string& reason) {
    send(id, frame_kind::refusal, body_writer().add(setting).add(reason));
    hang_up(id);
    last_trouble_ = reason;
  }

  void dismiss_slow_callers() {
    while (!callers_.empty() && now() > callers_.begin()->second.since + time_to_greet) {
      turn_away(callers_.begin()->first, text("did not greet it within ", time_to_greet, " s"));
    }
  }

 private:
  /// `name` is the machine's host name and address.
  virtual void on_admitted(line_id id, std::string name) = 0;
  virtual void on_machine_frame(line_id id, frame_kind kind, body_reader& body) = 0;
  virtual void on_machine_end(line_id id, const bad_frame* guilty) = 0;

  static constexpr double time_to_greet = 10;
  /// Past this many connections that are not known to be of this job, the oldest is closed.
  static constexpr std::size_t most_unknown = 256;

  struct caller {
    double since = now();
    std::string address;
    bool is_loopback = false;
    std::string name;
    std::string nonces;  ///< Empty until its hello.
    std::int64_t size = 0;
  };

  void on_frame(line_id id, frame_kind kind, body_reader& body) final {
    const auto found = callers_.find(id);
    if (found == callers_.end()) return on_machine_frame(id, kind, body);
    caller& guest = found->second;
    if (kind != (guest.nonces.empty() ? frame_kind::hello : frame_kind::proof)) {
      reject_frame("a frame out of turn");
    }
    kind == frame_kind::hello ? challenge(id, guest, body) : judge(id, guest, body);
  }

  void challenge(line_id id, caller& guest, body_reader& hello) {
    guest.size = hello.number();
    guest.name = text(host_label(hello.bytes()), " (", guest.address, ")");
    const std::string nonce = make_nonce();
    guest.nonces = std::string(hello.bytes()) + nonce;
    send(id, frame_kind::challenge, body_writer().add(nonce));
    if (callers_.size() <= most_unknown + static_cast<std::size_t>(terms_.world.size)) {
      std::erase(unknown_, id);
    }
  }

  void judge(line_id id, const caller& guest, body_reader& proof) {
    if (!same_secret(proof.bytes(), terms_.proof("relay", guest.nonces))) {
      refuse(id, "LOCKSTEP_TOKEN",
             text("LOCKSTEP_TOKEN on ", guest.name,
                  " is not rank 0's; give every rank the same, or none of them one"));
    } else if (guest.size != terms_.world.size) {
      refuse(id, "WORLD_SIZE",
             text("a rank on ", guest.name, " has WORLD_SIZE ", guest.size, " but rank 0 has ",
                  terms_.world.size, "; give every rank the same, and each job its own port"));
    } else {
      at(id).trust();
      only_loopback_ = only_loopback_ && guest.is_loopback;
      std::erase(unknown_, id);
      send(id, frame_kind::admitted,
           body_writer().add(terms_.proof("master", guest.nonces)).add(terms_.host));
      on_admitted(id, guest.name);
    }
    callers_.erase(id);
  }

  void on_end(line_id id, const bad_frame* guilty) final {
    const auto found = callers_.find(id);
    if (found == callers_.end()) return on_machine_end(id, guilty);
    if (guilty != nullptr) {
      const std::string who = text("a process on ", found->second.address, " ", guilty->what());
      if (guilty->kind == bad_frame::fault::other_version) {
        refuse(id, "", who + "; build every rank from the same lockstep");
      } else if (guilty->kind == bad_frame::fault::other_job) {
        refuse(id, "LOCKSTEP_PORT",
               who +
                   " than the rank 0 at this port; give each job its own LOCKSTEP_PORT, and all "
                   "ranks of one the same MASTER_PORT and LOCKSTEP_JOB");
      } else {
        turn_away(id, guilty->what());
      }
    }
    callers_.erase(id);
  }

  /// As an HTTP response, which browsers and probes show, and which anybody else can read.
  void turn_away(line_id id, std::string_view deed) {
    at(id).send_unframed(text("HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\n",
                              "This port is a lockstep rendezvous, and you ", deed,
                              ". PyTorch's store belongs at MASTER_PORT, and LOCKSTEP_PORT must ",
                              "be another.\n"));
    hang_up(id);
    callers_.erase(id);
  }

  void evict_oldest() {
    const line_id oldest = unknown_.front();
    unknown_.pop_front();
    if (callers_.contains(oldest)) turn_away(oldest, "said nothing while others waited");
    drop(oldest);
  }

  void on_no_descriptor() final {
    if (unknown_.empty()) last_trouble_ = "rank 0 ran out of open files; raise its ulimit -n";
    while (!unknown_.empty()) evict_oldest();
  }

  meeting_terms terms_;
  std::map<line_id, caller> callers_;  // Not yet judged. Oldest first.
  std::deque<line_id> unknown_;
  std::string last_trouble_;
  bool only_loopback_ = true;
};

}  // namespace lockstep::detail
