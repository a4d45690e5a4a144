// The master, a thread of rank 0, with one line to each machine. It seats the ranks, and then
// completes rounds and passes on letters, departures and the first failure.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/acceptor.hpp"
#include "lockstep/comm/detail/bootstrap/messages.hpp"

namespace lockstep::detail {

/// No rank has more than a few rounds open, so more than this many for each is a peer's fault.
inline constexpr std::size_t most_open_rounds = 64;

LOCKSTEP_LAZY
class master final : public acceptor<> {
 public:
  master(const call_info& call, meeting_terms its_terms, descriptor listener)
      : acceptor(call, std::move(its_terms), std::move(listener)),
        size_(terms().world.size),
        seats_(static_cast<std::size_t>(size_)) {}

 private:
  using manner = departure::manner;

  struct seat {
    line_id machine = no_line;
    seat_claim claim = {};
    bool has_departed = false;
  };

  struct machine {
    std::string name;
    std::vector<int> ranks = {};  ///< The first runs its relay.
  };

  struct open_round {
    round_part posts;
    std::set<line_id> machines;
    double shown_at = now();
    int shown = 0;  ///< How many had come then.
  };

  seat& seat_of(int rank) { return seats_[static_cast<std::size_t>(rank)]; }

  void on_admitted(line_id id, std::string name) override { machines_[id].name = std::move(name); }

  void on_machine_frame(line_id id, frame_kind kind, body_reader& body) override {
    const std::string_view whole = body.rest();
    if (kind == frame_kind::heartbeat) return;
    if (kind == frame_kind::claims) return judge_claims(id, body);
    if (machines_.at(id).ranks.empty()) reject_frame("a frame before any claim");
    if (kind == frame_kind::withdrawn) return withdraw(id, body.number());
    if (kind == frame_kind::roll_call) return call_roll(id, body);
    if (!has_begun_) reject_frame("a frame before the job began");
    switch (kind) {
      case frame_kind::post: return post(id, round_part::read(body, size_));
      case frame_kind::letter:
        return send(seat_of(body.between(0, size_ - 1)).machine, kind, whole);
      case frame_kind::note: return announce(kind, whole);
      case frame_kind::departure: return depart(departure::read(body, size_));
      case frame_kind::failure: return fail(link_failure::read(body, size_));
      default: reject_frame("a frame out of turn");
    }
  }

  /// Empty if it is free. `is_next_meeting` is set if the holder itself has gone on, or gone.
  std::string objection(line_id id, const seat_claim& claim, bool& is_next_meeting) {
    const seat& wanted = seat_of(claim.rank);
    is_next_meeting = wanted.machine != no_line &&
                      (wanted.has_departed || has_failed_ || wanted.claim.process == claim.process);
    if (wanted.machine == no_line && (claim.rank != 0 || claim.process == process_)) return "";
    const auto holder = machines_.find(wanted.machine);
    return text("rank ", claim.rank, " is claimed twice, on ",
                holder == machines_.end() ? terms().host : holder->second.name, " and on ",
                machines_.at(id).name,
                "; give each process its own RANK, and each job its own port");
  }

  void judge_claims(line_id id, body_reader& body) {
    machine& from = machines_.at(id);
    while (!body.at_end()) {
      const seat_claim claim = seat_claim::read(body, size_);
      bool is_next_meeting = false;
      const std::string reason = objection(id, claim, is_next_meeting);
      if (reason.empty()) {
        seat_of(claim.rank) = {id, claim};
        from.ranks.push_back(claim.rank);
        ++seated_;
        continue;
      }
      if (!is_next_meeting) last_trouble() = reason;
      if (is_next_meeting && has_begun_) stop_listening();  // The next master needs the port.
      send(id, frame_kind::denied,
           body_writer().add(claim.ticket).add("RANK").add(is_next_meeting ? "" : reason));
      if (!from.ranks.empty()) continue;
      machines_.erase(id);  // Its relay is about to end with the rank that runs it.
      return hang_up(id);
    }
    if (seated_ == size_ && !has_begun_ && !has_failed_) begin();
  }

  void begin() {
    has_begun_ = true;
    const auto count = std::count_if(machines_.begin(), machines_.end(),
                                     [](const auto& each) { return !each.second.ranks.empty(); });
    each_machine([&](line_id id) {
      body_writer welcome;
      welcome.add(count);
      for (const int rank : machines_.at(id).ranks) seat_of(rank).claim.write(welcome);
      send(id, frame_kind::welcome, welcome);
    });
  }

  /// Rank 0's comes last, since its process may end as soon as it hears.
  template <class Visit>
  void each_machine(const Visit& visit) {
    const line_id own = seat_of(0).machine;
    for (const auto& [id, each] : machines_) {
      if (id != own && !each.ranks.empty()) visit(id);
    }
    if (machines_.contains(own)) visit(own);
  }

  void announce(frame_kind kind, std::string_view body) {
    each_machine([&](line_id id) { send(id, kind, body); });
  }

  int rank_of(line_id id, std::int64_t ticket) {
    for (const int rank : machines_.at(id).ranks) {
      if (seat_of(rank).claim.ticket == ticket) return rank;
    }
    return -1;
  }

  void withdraw(line_id id, std::int64_t ticket) {
    if (const int rank = rank_of(id, ticket); rank >= 0) {
      has_begun_ ? depart({manner::died, {rank}}) : vacate(id, rank);
    }
  }

  /// The seat is free again, for a rank that its launcher restarts.
  void vacate(line_id id, int rank) {
    std::erase(machines_.at(id).ranks, rank);
    seat_of(rank) = {};
    --seated_;
    last_trouble() = text("rank ", rank, " came from ", machines_.at(id).name,
                          " and left again; see its output");
  }

  void call_roll(line_id id, body_reader& body) {
    const bool is_seated = rank_of(id, body.number()) >= 0;
    const auto seconds = std::bit_cast<double>(body.number());
    if (has_begun_) return;
    roll_answer answer{{}, likely_cause()};
    for (int rank = 0; rank < size_; ++rank) {
      if (seat_of(rank).machine == no_line) answer.missing.push_back(rank);
    }
    if (seconds > 0 && is_seated)
      return fail({link_failure::timeout, answer.cause, answer.missing, seconds});
    send(id, frame_kind::absentees, answer.written());
  }

  void post(line_id id, const round_part& part) {
    if (rounds_.size() > most_open_rounds * seats_.size()) reject_frame("too many rounds");
    open_round& round = rounds_[part.key];
    round.posts.merge(part);
    round.machines.insert(id);
    if (round.posts.calls.speakers() < round.posts.members) return;
    const body_writer result = round.posts.written();
    const line_id own = seat_of(0).machine;
    const bool takes_part = round.machines.erase(own) > 0;
    for (const line_id each : round.machines) send(each, frame_kind::result, result);
    if (takes_part) send(own, frame_kind::result, result);
    rounds_.erase(part.key);
  }

  /// Tells the ranks that wait who has come, so that they can name those who have not. With more
  /// machines it does so less often, to keep to a small share of the master's time.
  void show_slow_rounds() {
    const double pace = std::max(tick, 2e-4 * static_cast<double>(machines_.size()));
    std::optional<body_writer> stopped;
    for (auto& [key, round] : rounds_) {
      const bool has_news = round.shown != round.posts.calls.speakers();
      if (now() < round.shown_at + (has_news ? pace : std::max(pace, 1.0))) continue;
      round.shown_at = now();
      round.shown = round.posts.calls.speakers();
      if (!stopped) stopped = body_writer().add(stopped_speakers());
      const body_writer partial =
          round_part{key, round.posts.members, round.posts.calls}.written(*stopped);
      for (const line_id each : round.machines) send_if_idle(each, frame_kind::partial, partial);
    }
  }

  /// Their kernels acknowledge our heartbeats, but they send none.
  std::vector<int> stopped_speakers() {
    std::vector<int> ranks;
    for (const auto& [id, each] : machines_) {
      if (!each.ranks.empty() && now() > at(id).heard_at() + 2 && at(id).silence() < 1) {
        ranks.push_back(each.ranks.front());
      }
    }
    std::sort(ranks.begin(), ranks.end());
    return ranks;
  }

  /// All ranks leave at the end of a job, so the news is gathered for a tick.
  void depart(departure news) {
    if (news.how != manner::left_group) {
      std::erase_if(news.ranks,
                    [&](int rank) { return std::exchange(seat_of(rank).has_departed, true); });
      departed_ += static_cast<int>(news.ranks.size());
    }
    if (!news.ranks.empty()) unannounced_.push_back(std::move(news));
  }

  void announce_departures() {
    if (unannounced_.empty()) return;
    body_writer all;
    for (const departure& news : std::exchange(unannounced_, {}))
      all = news.written(std::move(all));
    announce(frame_kind::departure, all);
  }

  void fail(const link_failure& failure) {
    if (std::exchange(has_failed_, true)) return;
    stop_listening();
    announce(frame_kind::failure, failure.written());
  }

  static std::string describe(const machine& each) {
    std::vector<int> ranks = each.ranks;
    std::sort(ranks.begin(), ranks.end());
    return text("machine ", each.name, ", with ", rank_list(ranks), ",");
  }

  void on_machine_end(line_id id, const bad_frame* guilty) override {
    const machine& lost = machines_.at(id);
    const int fault = at(id).fault();
    lose(id, guilty != nullptr ? text(describe(lost), " ", guilty->what())
             : fault == 0 || fault == ECONNRESET || fault == EPIPE
                 ? text(rank_died, ", and it spoke for ", describe(lost), " which is out of reach")
                 : text(describe(lost), " went silent: ", system_message(fault)));
  }

  void lose(line_id id, const std::string& reason) {
    for (const int rank : std::vector(machines_.at(id).ranks)) {
      if (!has_begun_) vacate(id, rank);
    }
    std::vector<int> ranks = std::move(machines_.at(id).ranks);
    machines_.erase(id);
    if (ranks.empty()) return;
    const int speaker = ranks.front();
    std::sort(ranks.begin(), ranks.end());
    depart({manner::cut_off, ranks, reason, 0, speaker});
  }

  void on_tick() override {
    dismiss_slow_callers();
    const double limit = terms().silence_limit;
    for (auto next = machines_.begin(); next != machines_.end();) {
      const auto& [id, each] = *next++;
      if (!has_gone_silent(id, limit)) continue;
      drop(id);
      lose(line_id{id}, text(describe(each), " went silent: nothing has come from it for ", limit,
                             " s; check that it is up, and its network"));
    }
    announce_departures();
    if (!has_failed_) show_slow_rounds();
  }

  [[nodiscard]] bool is_idle() const override { return rounds_.empty() && unannounced_.empty(); }

  [[nodiscard]] bool is_needed() const override {
    return has_begun_ && !has_failed_ && departed_ < size_;
  }

  void on_stop() override {
    if (!has_begun_) return;
    unannounced_.push_back(
        {manner::ended_link, {0}, "it finished, and it carried the control link"});
    announce_departures();
  }

  int size_;
  std::int64_t process_ = this_process();
  std::vector<seat> seats_;
  std::map<line_id, machine> machines_;
  std::map<round_key, open_round> rounds_;
  std::vector<departure> unannounced_;
  int seated_ = 0;
  int departed_ = 0;
  bool has_begun_ = false;
  bool has_failed_ = false;
};

}  // namespace lockstep::detail
