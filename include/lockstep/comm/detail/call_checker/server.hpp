// The call checker's thread in rank 0. It takes every rank's calls, and tells them what it finds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/event_loop.hpp"
#include "lockstep/comm/detail/call_checker/diagnosis.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_check_server final : public event_loop {
 public:
  LOCKSTEP_COLD basic_check_server(const call_info& call, const check_rules& rules,
                                   std::int64_t key, descriptor listener)
      : event_loop(call, key, std::move(listener)),
        job_(rules),
        links_(to_size(rules.size), no_connection) {}

  LOCKSTEP_COLD void on_accept(descriptor socket) override {
    strangers_[add_connection(std::move(socket), true)] = now();
    if (strangers_.size() > links_.size() + most_strangers) drop_oldest_stranger();
  }

 private:
  using stage = checked_rank::stage;
  static constexpr std::size_t most_strangers = 32;
  static constexpr double time_to_greet = 10;

  void on_frame(connection_id id, frame_kind kind, body_reader& body) override {
    const int* const known = ranks_.find(id);
    if (known == nullptr) return greet(id, kind, body);
    const int rank = *known;
    if (job_.rank(rank).state != stage::present) return;
    if (kind == frame_kind::post) {
      job_.enter(rank, posted_call::read(body));
      if (job_.mismatch()) look_for_failure();
    } else if (kind == frame_kind::claims) {
      const std::int64_t channel = body.number();
      const std::string_view name = body.bytes();
      job_.add_group(channel, name, body.ranks(job_.rules().size));
    } else if (kind == frame_kind::wait_record) {
      job_.rank(rank).noted = body.bytes();
    } else if (kind == frame_kind::departure) {
      const bool aborts = body.flag();
      if (rank == 0) departure_of_rank_0_ = body.rest();
      job_.rank(rank).reason = body.bytes();
      change(rank, aborts ? stage::aborted : stage::left);
    } else {
      reject_frame("a frame out of turn");
    }
  }

  /// A rank that has come before is the next job's, which has read this one's address in a store.
  LOCKSTEP_COLD void greet(connection_id id, frame_kind kind, body_reader& body) {
    const int size = job_.rules().size;
    if (kind != frame_kind::hello) reject_frame("a frame out of turn");
    const int rank = body.between(0, size - 1);
    body.between(size, size);
    if (job_.rank(rank).state != stage::absent) reject_frame("a rank that is taken");
    strangers_.erase(id);
    ranks_[id] = rank;
    links_[to_size(rank)] = id;
    at(id).allow_long_frames();
    job_.rank(rank).state = stage::present;
    send(id, frame_kind::welcome, body_writer().add(0));
    if (failure_) return send_failure(rank, false);
    if (++greeted_ < size) return;
    stop_listening();
    for (const connection_id each : links_) send(each, frame_kind::welcome, body_writer().add(1));
  }

  LOCKSTEP_COLD void on_end(connection_id id, const bad_frame* /*violation*/) override {
    strangers_.erase(id);
    const int* const rank = ranks_.find(id);
    if (rank != nullptr && job_.rank(*rank).state == stage::present) change(*rank, stage::died);
  }

  LOCKSTEP_COLD void change(int rank, stage state) {
    job_.rank(rank).state = state;
    job_.rank(rank).changed_at = now();
    if (state == stage::left) leaving_[rank];
    if (state == stage::died) look_for_failure();
    release_leavers();
  }

  void on_tick() override {
    while (!strangers_.empty() && now() > (*strangers_.begin()).value + time_to_greet) {
      drop_oldest_stranger();
    }
    look_for_failure();
    release_leavers();
    if (failure_) return;
    diagnosis_.warn_of_stalls([&](const std::vector<int>& ranks, const std::string& message) {
      if (message.empty()) return warn_of_absent_ranks();
      for (const int rank : ranks) warn(rank, message);
    });
    if (now() < next_heartbeat_) return;
    next_heartbeat_ = now() + lesser(1.0, job_.rules().warn_after / 4);
    const body_writer last = body_writer().add(diagnosis_.last_seen(0));
    for (const connection_id each : links_) send_if_idle(each, frame_kind::heartbeat, last);
  }

  LOCKSTEP_COLD void look_for_failure() {
    if (failure_) return;
    if (job_.from_two_places() && !std::exchange(has_warned_of_places_, true)) {
      warn(0, job_diagnosis::two_places(*job_.from_two_places()));
    }
    failure_ = diagnosis_.failure();
    if (!failure_) return;
    const bool blames_one = failure_->kind == failure_record::cause::rank_failed;
    std::vector<char> is_stuck(links_.size(), blames_one ? 0 : 1);
    if (blames_one) {
      job_.for_each_call_without(failure_->culprit, [&](call_position at) {
        for (const int rank : job_.find(at)->ranks()) is_stuck[to_size(rank)] = 1;
      });
    }
    // Rank 0 hears last, since this thread ends with it.
    for (int rank = job_.rules().size; rank-- > 0;)
      send_failure(rank, is_stuck[to_size(rank)] != 0);
  }

  LOCKSTEP_COLD void send_failure(int rank, bool is_stuck) {
    const body_writer body = body_writer().add(is_stuck ? 1 : 0);
    send(links_[to_size(rank)], frame_kind::failure,
         text(std::string_view(body), std::string_view(write_failure(*failure_))));
  }

  /// A rank may go once its calls have been compared, or the ranks that lack them seem to be slow.
  LOCKSTEP_COLD void release_leavers() {
    for (const std::int64_t each : leaving_.ids()) {
      const auto rank = static_cast<int>(each);
      const bool is_due = now() > job_.rank(rank).changed_at + time_to_gather;
      if (!failure_ && (job_.mismatch() || (job_.open_call_of(rank) && !is_due))) continue;
      if (rank == 0) {
        look_for_failure();
        if (!failure_ && has_rank_that_fails()) continue;
        if (!failure_ && job_.open_call_of(0)) warn_of_absent_ranks();
      }
      leaving_.erase(rank);
      send(links_[to_size(rank)], frame_kind::departure);
    }
  }

  [[nodiscard]] bool has_rank_that_fails() {
    for (int rank = 0; rank < job_.rules().size; ++rank) {
      const stage state = job_.rank(rank).state;
      if (state == stage::aborted || state == stage::died) return true;
    }
    return false;
  }

  LOCKSTEP_COLD void warn_of_absent_ranks() {
    if (greeted_ == job_.rules().size || std::exchange(has_warned_of_absence_, true)) return;
    std::vector<int> absent;
    for (int rank = 0; rank < job_.rules().size; ++rank) {
      if (job_.rank(rank).state == stage::absent) absent.push_back(rank);
    }
    warn(0, text("the calls of ", shortened(rank_list(absent), 60),
                 " are not checked, since none has reached rank 0; turn the check on for every "
                 "rank, and behind a firewall set LOCKSTEP_CHECK_PORT to an open port"));
  }

  LOCKSTEP_COLD void warn(int rank, std::string_view message) {
    send(links_[to_size(rank)], frame_kind::status, body_writer().add(message));
  }

  LOCKSTEP_COLD void on_stop() override {
    const body_writer last = body_writer().add(diagnosis_.last_seen(0));
    for (const connection_id each : links_) {
      send(each, frame_kind::heartbeat, last);
      send(each, frame_kind::departure, departure_of_rank_0_);
    }
    for (const std::int64_t id : strangers_.ids()) close_now(id);
  }

  LOCKSTEP_COLD void drop_oldest_stranger() {
    const connection_id oldest = (*strangers_.begin()).id;
    close_now(oldest);
    strangers_.erase(oldest);
  }

  [[nodiscard]] bool is_needed() const override { return false; }
  [[nodiscard]] bool is_idle() const override { return false; }
  void on_no_descriptor() override {}  // The ranks that it keeps out are named as absent.

  job_calls job_;
  job_diagnosis diagnosis_{job_};
  std::vector<connection_id> links_;  // By rank.
  id_map<int> ranks_;                 // By connection.
  id_map<double> strangers_;          // When each came.
  id_map<bool> leaving_;              // Used as a set of ranks.
  std::optional<failure_record> failure_;
  std::string departure_of_rank_0_;
  int greeted_ = 0;
  double next_heartbeat_ = 0;
  bool has_warned_of_places_ = false;
  bool has_warned_of_absence_ = false;
};
using check_server = basic_check_server<>;

}  // namespace lockstep::detail
