// A machine's relay, a thread of whichever rank came first there. It has a line to each of the
// machine's ranks, and merges what they say, so that the master hears from machines and not ranks.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/connector.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class relay final : public connector<> {
 public:
  /// `own_rank` is the line to the rank that runs it, whose claim must be on it already.
  relay(const call_info& call, meeting_terms its_terms, descriptor listener, descriptor own_rank)
      : connector(call, std::move(its_terms), std::move(listener)), size_(terms().world.size) {
    greet(std::move(own_rank));
  }

  void greet(descriptor socket) override {
    if (!peer_is_this_user(socket)) return;
    const line_id id = add_line(std::move(socket), false);
    at(id).watch_process();
    members_.try_emplace(id);
  }

 private:
  using manner = departure::manner;

  static constexpr line_id speaker = 0;

  struct member {
    std::optional<seat_claim> claim;
    bool is_claimed = false;  ///< The master has been told.
    bool is_seated = false;
  };

  struct open_round {
    round_part unsent;
    std::vector<line_id> waiting;
    double since = 0;
    bool is_acknowledged = false;  ///< Lets a rank tell a stopped master from a stopped relay.
  };

  void on_rank_frame(line_id id, frame_kind kind, body_reader& body) override {
    member& from = members_.at(id);
    const std::string_view whole = body.rest();
    if (kind == frame_kind::claims && !from.claim) {
      from.claim = seat_claim::read(body, size_);
      from.claim->ticket = id;
      const auto claimed = std::count_if(members_.begin(), members_.end(), [](const auto& each) {
        return each.second.claim.has_value();
      });
      if (has_begun_ || claimed >= terms().world.local_size.value_or(size_)) send_claims();
      return;
    }
    if (kind == frame_kind::roll_call) return call_roll(id, body.number());
    if (!from.is_seated) reject_frame("a frame before the job began");
    switch (kind) {
      case frame_kind::post: return post(id, body);
      case frame_kind::letter: return deliver(body.between(0, size_ - 1), whole, true);
      case frame_kind::note: return send_up(kind, whole);
      case frame_kind::departure: return depart(id, departure::read(body, size_));
      case frame_kind::failure:
        static_cast<void>(link_failure::read(body, size_));
        send_up(kind, whole);
        return fail(whole);
      default: reject_frame("a frame out of turn");
    }
  }

  void on_master_frame(frame_kind kind, body_reader& body) override {
    const std::string_view whole = body.rest();
    switch (kind) {
      case frame_kind::heartbeat: return;
      case frame_kind::denied: return deny(body);
      case frame_kind::welcome: return begin(body);
      case frame_kind::absentees: return tell(false, kind, whole);
      case frame_kind::result: return complete(round_key::read(body), whole);
      case frame_kind::partial: return show(body, whole);
      case frame_kind::letter: return deliver(body.between(0, size_ - 1), whole, false);
      case frame_kind::note:
      case frame_kind::departure: return tell(true, kind, whole);
      case frame_kind::failure: return fail(whole);
      default: reject_frame("a frame out of turn");
    }
  }

  void send_to_member(line_id id, frame_kind kind, std::string_view body) {
    if (members_.contains(id)) send(id, kind, body);
  }

  /// The speaker comes last, since its process may end as soon as it hears.
  void tell(bool seated, frame_kind kind, std::string_view body) {
    std::for_each(members_.rbegin(), members_.rend(), [&](const auto& each) {
      if (each.second.is_seated == seated) send(each.first, kind, body);
    });
  }

  void on_admitted() override {
    for (auto& [id, each] : members_) each.is_claimed = false;
    send_claims();
  }

  /// The speaker's goes first: if that is denied, the master takes none of the others.
  void send_claims() {
    if (!is_admitted() || !members_.contains(speaker) || !members_.at(speaker).claim) return;
    body_writer claims;
    for (auto& [id, each] : members_) {
      if (each.claim && !std::exchange(each.is_claimed, true)) each.claim->write(claims);
    }
    if (!std::string_view(claims).empty()) send_up(frame_kind::claims, claims);
  }

  void on_refused(std::string_view setting, std::string_view reason) override {
    tell(false, frame_kind::refusal, body_writer().add(setting).add(reason));
  }

  void deny(body_reader& body) {
    const line_id id = body.number();
    const std::string setting = body.message();
    const std::string reason = body.message();
    if (reason.empty() && has_begun_) stop_listening();  // The next meeting needs the name.
    if (!reason.empty()) {
      send_to_member(id, frame_kind::refusal, body_writer().add(setting).add(reason));
    }
    if (id == speaker) stop_dialling();
    if (members_.erase(id) > 0) hang_up(id);
  }

  void begin(body_reader& body) {
    const int machines = body.between(1, size_);
    std::vector<int> ranks;
    while (!body.at_end()) {
      const seat_claim claim = seat_claim::read(body, size_);
      if (!lines_by_rank_.emplace(claim.rank, claim.ticket).second) reject_frame("a rank twice");
      ranks.push_back(claim.rank);
      const auto found = members_.find(claim.ticket);
      if (found == members_.end() || !found->second.claim) continue;
      found->second.is_seated = true;
      at(claim.ticket).trust();
    }
    if (ranks.empty()) reject_frame("a welcome for nobody");
    has_begun_ = true;
    stop_dialling();
    speaker_rank_ = ranks.front();
    std::sort(ranks.begin(), ranks.end());
    tell(true, frame_kind::welcome, body_writer().add(machines).add(speaker_rank_).add(ranks));
  }

  void call_roll(line_id id, std::int64_t seconds) {
    const roll_answer own{{0},
                          is_admitted() ? text(master_name(), " does not answer; it may be stopped")
                                        : why_not_admitted(),
                          !is_admitted()};
    send(id, frame_kind::absentees, own.written());
    send_claims();
    if (members_.at(id).is_claimed)
      send_up(frame_kind::roll_call, body_writer().add(id).add(seconds));
  }

  /// A rank says how many of the round's members are on this machine.
  void post(line_id id, body_reader& body) {
    const int expected_here = body.between(1, size_);
    const round_part part = round_part::read(body, size_);
    open_round& round = rounds_[part.key];
    if (round.unsent.members == 0) round.since = now();
    round.unsent.merge(part);
    round.waiting.push_back(id);
    round.is_acknowledged = false;
    if (std::ssize(round.waiting) >= expected_here) send_posts(round);
  }

  void send_posts(open_round& round) {
    if (round.unsent.members == 0) return;
    send_up(frame_kind::post, std::exchange(round.unsent, {}).written());
  }

  void complete(const round_key& key, std::string_view result) {
    const auto round = rounds_.extract(key);
    if (round.empty()) return;
    std::vector<line_id>& waiting = round.mapped().waiting;
    std::sort(waiting.rbegin(), waiting.rend());
    for (const line_id id : waiting) send(id, frame_kind::result, result);
  }

  void show(body_reader& body, std::string_view partial) {
    body.ranks(size_);
    const auto round = rounds_.find(round_key::read(body));
    if (round == rounds_.end()) return;
    for (const line_id id : round->second.waiting) send_if_idle(id, frame_kind::partial, partial);
  }

  void deliver(int receiver, std::string_view letter, bool is_going_up) {
    const auto neighbour = lines_by_rank_.find(receiver);
    if (neighbour != lines_by_rank_.end()) {
      send_to_member(neighbour->second, frame_kind::letter, letter);
    } else if (is_going_up) {
      send_up(frame_kind::letter, letter);
    }
  }

  void depart(line_id id, const departure& news) {
    send_up(frame_kind::departure, news.written());
    if (news.how == manner::left_group) return;
    members_.erase(id);
    hang_up(id);
  }

  void on_rank_end(line_id id) override {
    const member& gone = members_.at(id);
    if (gone.is_seated) return depart(id, {manner::died, {gone.claim->rank}});
    if (gone.is_claimed) send_up(frame_kind::withdrawn, body_writer().add(id));
    members_.erase(id);
  }

  void fail(std::string_view failure) {
    if (std::exchange(has_failed_, true)) return;
    tell(has_begun_, frame_kind::failure, failure);
    retire();
  }

  void on_master_lost(const std::string& reason) override {
    if (!has_begun_) return;
    tell(true, frame_kind::departure, departure{manner::ended_link, {0}, reason}.written());
    retire();
  }

  /// Whoever calls from now on is after another meeting, and will start another relay.
  void retire() {
    stop_listening();
    stop_dialling();
    std::erase_if(members_, [&](const auto& each) {
      if (!each.second.is_seated) hang_up(each.first);
      return !each.second.is_seated;
    });
  }

  void on_tick() override {
    tend_line();
    send_claims();
    for (const auto& [id, each] : members_) at(id).check_process();
    // The master must know who has come, to name those who have not.
    for (auto& [key, round] : rounds_) {
      if (now() < round.since + tick / 2) continue;
      send_posts(round);
      if (std::exchange(round.is_acknowledged, true)) continue;
      for (const line_id id : round.waiting) send(id, frame_kind::heartbeat);
    }
  }

  [[nodiscard]] bool is_idle() const override {
    return !is_dialling() && std::all_of(members_.begin(), members_.end(), [](const auto& each) {
      return each.second.is_claimed;
    }) && std::all_of(rounds_.begin(), rounds_.end(), [](const auto& each) {
      return each.second.is_acknowledged;
    });
  }

  [[nodiscard]] bool is_needed() const override {
    return !has_failed_ && is_admitted() &&
           std::any_of(members_.begin(), members_.end(),
                       [](const auto& each) { return each.second.is_seated; });
  }

  void on_stop() override {
    departure news{.how = manner::cut_off, .backend = speaker_rank_};
    for (const auto& [id, each] : members_) {
      if (each.is_seated) news.ranks.push_back(each.claim->rank);
    }
    if (news.ranks.empty()) return;
    std::sort(news.ranks.begin(), news.ranks.end());
    news.reason = text("it finished, and it carried ", terms().host, "'s control link");
    send_up(frame_kind::departure, news.written());
    tell(true, frame_kind::departure,
         departure{manner::ended_link, {speaker_rank_}, news.reason}.written());
  }

  void on_no_descriptor() override {
    if (!has_begun_) {
      on_refused("", text("the rank that speaks for ", terms().host,
                          " ran out of open files; raise its ulimit -n"));
    }
  }

  int size_;
  std::map<line_id, member> members_;
  std::map<int, line_id> lines_by_rank_;
  std::map<round_key, open_round> rounds_;
  int speaker_rank_ = 0;
  bool has_begun_ = false;
  bool has_failed_ = false;
};

}  // namespace lockstep::detail
