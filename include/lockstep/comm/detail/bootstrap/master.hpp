// The master: a thread of rank 0, with one TCP connection to each machine's relay. It registers the
// ranks, and then completes rounds and forwards point-to-point messages, departures and the first
// failure.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/acceptor.hpp"
#include "lockstep/comm/detail/bootstrap/messages.hpp"
#include "lockstep/core/detail/function_ref.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_master final : public acceptor {
 public:
  LOCKSTEP_COLD basic_master(const call_info& call, const tcp_config& its_config,
                             descriptor listener)
      : acceptor(call, its_config, std::move(listener)),
        size_(its_config.world.size),
        ranks_(static_cast<std::size_t>(size_)) {}

 private:
  /// A rank has one round open for each thread that waits, so more than this is a peer's fault.
  static constexpr std::size_t most_open_rounds = 1 << 16;

  struct rank_entry {
    connection_id machine = no_connection;  ///< None until the rank is claimed.
    rank_claim claim = {};
    bool has_departed = false;
  };

  struct machine {
    std::string name;
    std::vector<int> ranks;  ///< The first runs its relay.
  };

  struct open_round {
    round_part posts;
    std::vector<connection_id> machines;  ///< Those that have posted, ascending.
    double reported_at = now();           ///< When the last `partial` frame was sent.
    int reported_count = 0;               ///< How many ranks had posted then.
  };

  rank_entry& entry_of(int rank) { return ranks_[static_cast<std::size_t>(rank)]; }

  LOCKSTEP_COLD void on_admitted(connection_id id, const std::string& name) override {
    if (turns_callers_away()) return turn_away(id);
    machines_[id].name = name;
  }

  LOCKSTEP_COLD void on_full() override {
    refuse_job(describe_lack_of_files(0, "machine and each local rank"));
  }

  /// Tells every machine that has come, or still does, why the job cannot start.
  LOCKSTEP_COLD void refuse_job(std::string_view reason) {
    if (has_begun_ || std::exchange(has_failed_, true)) return;
    turn_callers_away(reason);
    spare_ = {};
    for (const connection_id id : machines_.ids()) {
      turn_away(id);
      machines_.erase(id);
    }
  }

  void on_machine_frame(connection_id id, frame_kind kind, body_reader& body) override {
    const std::string_view whole = body.rest();
    if (kind == frame_kind::heartbeat) return;
    if (kind == frame_kind::claims) return register_claims(id, body);
    if (kind == frame_kind::refusal) {
      body.message();  // No setting is at fault.
      return refuse_job(body.message());
    }
    if (machines_.at(id).ranks.empty()) reject_frame("a frame before any claim");
    if (kind == frame_kind::withdrawn) return withdraw(id, body.number());
    if (kind == frame_kind::status_request) return answer_status_request(id, body);
    if (!has_begun_) reject_frame("a frame before the job began");
    switch (kind) {
      case frame_kind::post: return post(id, round_part::read(body, size_));
      case frame_kind::p2p_message:
        return send(entry_of(body.between(0, size_ - 1)).machine, kind, whole);
      case frame_kind::wait_record: return broadcast(kind, whole);
      case frame_kind::departure: return depart(departure::read(body, size_));
      case frame_kind::failure: read_failure(body, size_); return fail(kind, whole);
      default: reject_frame("a frame out of turn");
    }
  }

  LOCKSTEP_COLD void register_claims(connection_id id, body_reader& body) {
    machine& from = machines_.at(id);
    while (!body.at_end()) {
      const rank_claim claim = rank_claim::read(body, size_);
      rank_entry& entry = entry_of(claim.rank);
      if (entry.machine == no_connection && (claim.rank != 0 || claim.process == process_)) {
        entry = {id, claim};
        from.ranks.push_back(claim.rank);
        ++registered_;
        continue;
      }
      // If the rank's holder has left, or claims it again, the claim is for the next rendezvous.
      const bool is_early =
          entry.machine != no_connection &&
          (entry.has_departed || has_failed_ || entry.claim.process == claim.process);
      if (!is_early) {
        const machine* const holder = machines_.find(entry.machine);
        last_problem() =
            text("rank ", claim.rank, " is claimed twice, on ",
                 holder == nullptr ? config().host : holder->name, " and on ", from.name,
                 "; give each process its own RANK, and each job its own port");
      }
      if (is_early && has_begun_) stop_listening();  // The next master needs the port.
      const std::string_view reason = is_early ? "" : std::string_view(last_problem());
      send(id, frame_kind::denied, body_writer().add(claim.client).add("RANK").add(reason));
      if (!from.ranks.empty()) continue;
      machines_.erase(id);  // Its relay is about to end with the rank that runs it.
      return close_gracefully(id);
    }
    if (registered_ < size_ || has_begun_ || has_failed_) return;
    has_begun_ = true;
    const std::vector<connection_id> ids = machines_in_order();
    for (const connection_id each : ids) {
      body_writer welcome;
      welcome.add(std::ssize(ids));
      for (const int rank : machines_.at(each).ranks) entry_of(rank).claim.write(welcome);
      send(each, frame_kind::welcome, welcome);
    }
  }

  /// The machines that have ranks. Rank 0's is last, since its process may end on receiving a
  /// frame.
  LOCKSTEP_COLD std::vector<connection_id> machines_in_order() {
    const connection_id own = entry_of(0).machine;
    std::vector<connection_id> ids;
    for (const auto [id, each] : machines_) {
      if (id != own && !each.ranks.empty()) ids.push_back(id);
    }
    if (machines_.find(own) != nullptr) ids.push_back(own);
    return ids;
  }

  LOCKSTEP_COLD void broadcast(frame_kind kind, std::string_view body) {
    for (const connection_id id : machines_in_order()) send(id, kind, body);
  }

  /// -1 if that client of the machine's relay has no rank.
  LOCKSTEP_COLD int rank_of(connection_id id, std::int64_t client) {
    for (const int rank : machines_.at(id).ranks) {
      if (entry_of(rank).claim.client == client) return rank;
    }
    return -1;
  }

  LOCKSTEP_COLD void withdraw(connection_id id, std::int64_t client) {
    const int rank = rank_of(id, client);
    if (rank < 0) return;
    if (has_begun_) return depart(departure::of_rank(departure::cause::died, rank));
    machine& from = machines_.at(id);
    keep_ranks(from.ranks, [&](int each) { return each != rank; });
    unregister(from, rank);
  }

  /// Frees the rank, for a process that its launcher restarts.
  LOCKSTEP_COLD void unregister(const machine& from, int rank) {
    entry_of(rank) = {};
    --registered_;
    last_problem() =
        text("rank ", rank, " came from ", from.name, " and left again; see its output");
  }

  /// If the asking rank's timeout has run out, this fails the rendezvous for all.
  LOCKSTEP_COLD void answer_status_request(connection_id id, body_reader& body) {
    const bool is_registered = rank_of(id, body.number()) >= 0;
    const double expired = body.seconds();
    if (has_begun_) return;
    const bool fails = expired > 0 && is_registered;
    join_status status{{}, likely_cause(), true, fails ? expired : 0};
    for (int rank = 0; rank < size_; ++rank) {
      if (entry_of(rank).machine == no_connection) status.missing.push_back(rank);
    }
    body_writer answer;
    status.write(answer);
    fails ? fail(frame_kind::join_timeout, answer) : send(id, frame_kind::status, answer);
  }

  void post(connection_id id, const round_part& part) {
    if (rounds_.size() > most_open_rounds * ranks_.size()) reject_frame("too many rounds");
    open_round& round = rounds_[part.key];
    round.posts.merge(part);
    insert_id(round.machines, id);
    if (round.posts.signatures.rank_count() < round.posts.members) return;
    body_writer result;
    round.posts.write(result);
    const connection_id own = entry_of(0).machine;  // It is last, as in `machines_in_order`.
    bool includes_own = false;
    for (const connection_id each : round.machines) {
      includes_own = includes_own || each == own;
      if (each != own) send(each, frame_kind::result, result);
    }
    if (includes_own) send(own, frame_kind::result, result);
    rounds_.erase(part.key);
  }

  /// Tells the waiting ranks who has posted, so that they can name those who have not. With more
  /// machines it does so less often, to keep to a small share of the master's time.
  LOCKSTEP_COLD void report_slow_rounds() {
    const double interval = std::max(tick, 2e-4 * static_cast<double>(machines_.size()));
    std::vector<int> stopped;
    bool knows_stopped = false;
    for (const auto [channel, round] : rounds_) {
      const int count = round.posts.signatures.rank_count();
      const bool has_changed = round.reported_count != count;
      if (now() < round.reported_at + (has_changed ? interval : std::max(interval, 1.0))) continue;
      round.reported_at = now();
      round.reported_count = count;
      if (!std::exchange(knows_stopped, true)) stopped = stopped_relay_ranks();
      body_writer partial;
      round.posts.write(partial.add(stopped), false);
      for (const connection_id each : round.machines) {
        send_if_idle(each, frame_kind::partial, partial);
      }
    }
  }

  /// Their kernels acknowledge our heartbeats, but they send none.
  LOCKSTEP_COLD std::vector<int> stopped_relay_ranks() {
    std::vector<int> ranks;
    for (const auto [id, each] : machines_) {
      if (!each.ranks.empty() && now() > at(id).received_at() + 2 && at(id).seconds_silent() < 1) {
        ranks.push_back(each.ranks.front());
      }
    }
    sort_ranks(ranks);
    return ranks;
  }

  /// Removes the ranks for which `keep` is false.
  LOCKSTEP_COLD static void keep_ranks(std::vector<int>& ranks, function_ref<bool(int)> keep) {
    std::vector<int> kept;
    for (const int rank : ranks) {
      if (keep(rank)) kept.push_back(rank);
    }
    ranks.swap(kept);
  }

  /// All ranks leave at the end of a job, so departures are collected and sent once a tick.
  LOCKSTEP_COLD void depart(departure gone) {
    if (gone.kind != departure::cause::left_group) {
      keep_ranks(gone.ranks,
                 [&](int rank) { return !std::exchange(entry_of(rank).has_departed, true); });
      departed_ += static_cast<int>(gone.ranks.size());
    }
    if (!gone.ranks.empty()) gone.write(unsent_departures_);
  }

  LOCKSTEP_COLD void send_departures() {
    if (std::string_view(unsent_departures_).empty()) return;
    broadcast(frame_kind::departure, unsent_departures_);
    unsent_departures_ = {};
  }

  /// Broadcasts the frame, unless the job has failed already.
  LOCKSTEP_COLD void fail(frame_kind kind, std::string_view body) {
    if (std::exchange(has_failed_, true)) return;
    stop_listening();
    broadcast(kind, body);
  }

  LOCKSTEP_COLD static std::string describe(const machine& each) {
    std::vector<int> ranks = each.ranks;
    sort_ranks(ranks);
    return text("machine ", each.name, ", with ", rank_list(ranks), ",");
  }

  LOCKSTEP_COLD void on_machine_end(connection_id id, const bad_frame* violation) override {
    const std::string lost = describe(machines_.at(id));
    remove_machine(id, violation != nullptr ? text(lost, " ", violation->what())
                       : at(id).was_closed_by_peer()
                           ? text(rank_died, ", and it spoke for ", lost, " which is out of reach")
                           : text(lost, " went silent: ", system_message(at(id).error_code())));
  }

  LOCKSTEP_COLD void remove_machine(connection_id id, const std::string& reason) {
    machine& lost = machines_.at(id);
    if (!has_begun_) {
      for (const int rank : lost.ranks) unregister(lost, rank);
    } else if (!lost.ranks.empty()) {
      const int relay_rank = lost.ranks.front();
      sort_ranks(lost.ranks);
      depart({departure::cause::disconnected, lost.ranks, reason, 0, relay_rank});
    }
    machines_.erase(id);
  }

  LOCKSTEP_COLD void on_tick() override {
    expire_handshakes();
    const double limit = config().silence_limit;
    for (const connection_id id : machines_.ids()) {
      if (!has_gone_silent(id, limit)) continue;
      close_now(id);
      remove_machine(
          id, text(describe(machines_.at(id)), " went silent: nothing has come from it for ", limit,
                   " s; check that it is up, and its network"));
    }
    send_departures();
    if (!has_failed_) report_slow_rounds();
  }

  [[nodiscard]] bool is_idle() const override {
    return rounds_.empty() && std::string_view(unsent_departures_).empty();
  }

  [[nodiscard]] bool is_needed() const override {
    return has_begun_ && !has_failed_ && departed_ < size_;
  }

  LOCKSTEP_COLD void on_stop() override {
    if (!has_begun_) return;
    departure::of_rank(departure::cause::link_closed, 0,
                       "it finished, and it carried the control link")
        .write(unsent_departures_);
    send_departures();
  }

  int size_;
  std::int64_t process_ = this_process();
  std::vector<rank_entry> ranks_;
  id_map<machine> machines_;
  id_map<open_round> rounds_;
  body_writer unsent_departures_;
  // Given up when the job is refused, so that at least one caller at a time can be told why.
  descriptor spare_ = open_socket(AF_UNIX, SOCK_STREAM);
  int registered_ = 0;
  int departed_ = 0;
  bool has_begun_ = false;
  bool has_failed_ = false;
};
using master = basic_master<>;

}  // namespace lockstep::detail
