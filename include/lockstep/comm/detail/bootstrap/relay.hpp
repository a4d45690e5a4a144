// A machine's relay: a thread of the first rank to start there, with a Unix connection to each of
// the machine's ranks. It merges their frames, so that the master's work grows with the number of
// machines and not of ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/connector.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_relay final : public connector {
 public:
  /// `own_rank` is connected to the rank that runs this relay, which must have sent its claim.
  LOCKSTEP_COLD basic_relay(const call_info& call, const tcp_config& its_config,
                            descriptor listener, descriptor own_rank)
      : connector(call, its_config, std::move(listener)), size_(its_config.world.size) {
    on_accept(std::move(own_rank));
  }

  LOCKSTEP_COLD void on_accept(descriptor socket) override {
    if (!peer_is_this_user(socket)) return;
    clients_[add_connection(std::move(socket), false)];
  }

 private:
  /// The rank that runs this relay. Frames go to it last, since its process may end on receiving
  /// one.
  static constexpr connection_id own_client = 0;

  struct client {
    rank_claim claim;
    bool has_claim = false;
    bool is_claim_sent = false;
    bool has_joined = false;
  };

  struct open_round {
    round_part unsent;
    std::vector<connection_id> waiting;  ///< The clients that have posted, ascending.
    double since = 0;
    /// When they last had a heartbeat, which tells a stopped master from a stopped relay.
    std::optional<double> heartbeat_at;
  };

  void on_rank_frame(connection_id id, frame_kind kind, body_reader& body) override {
    const client& from = clients_.at(id);
    const std::string_view whole = body.rest();
    if (kind == frame_kind::claims && !from.has_claim) return add_claim(id, body);
    if (kind == frame_kind::status_request) return answer_status_request(id, body.seconds());
    if (!from.has_joined) reject_frame("a frame before the job began");
    switch (kind) {
      case frame_kind::post: return post(id, body);
      case frame_kind::p2p_message: return route(body.between(0, size_ - 1), whole, true);
      case frame_kind::wait_record: return send_to_master(kind, whole);
      case frame_kind::departure: return depart(id, departure::read(body, size_));
      case frame_kind::failure:
        read_failure(body, size_);
        send_to_master(kind, whole);
        return fail(kind, whole);
      default: reject_frame("a frame out of turn");
    }
  }

  void on_master_frame(frame_kind kind, body_reader& body) override {
    const std::string_view whole = body.rest();
    switch (kind) {
      case frame_kind::heartbeat: return;
      case frame_kind::denied: return deny(body);
      case frame_kind::refusal: stop_connecting(); return broadcast(false, kind, whole);
      case frame_kind::welcome: return begin(body);
      case frame_kind::status: return broadcast(false, kind, whole);
      case frame_kind::result: return complete(round_key::read(body), whole);
      case frame_kind::partial: return forward_partial(body, whole);
      case frame_kind::p2p_message: return route(body.between(0, size_ - 1), whole, false);
      case frame_kind::wait_record:
      case frame_kind::departure: return broadcast(true, kind, whole);
      case frame_kind::join_timeout:
      case frame_kind::failure: return fail(kind, whole);
      default: reject_frame("a frame out of turn");
    }
  }

  /// To the clients that have `joined` the job, or to those that have not.
  LOCKSTEP_COLD void broadcast(bool joined, frame_kind kind, std::string_view body) {
    const std::vector<connection_id> ids = clients_.ids();
    for (std::size_t i = ids.size(); i-- > 0;) {
      if (clients_.at(ids[i]).has_joined == joined) send(ids[i], kind, body);
    }
  }

  LOCKSTEP_COLD void add_claim(connection_id id, body_reader& body) {
    client& from = clients_.at(id);
    from.claim = rank_claim::read(body, size_);
    from.claim.client = id;
    from.has_claim = true;
    int claims = 0;
    for (const auto each : clients_) claims += each.value.has_claim ? 1 : 0;
    if (has_begun_ || claims >= config().world.local_size.value_or(size_)) send_claims();
  }

  LOCKSTEP_COLD void on_admitted() override {
    if (turns_callers_away()) return send_to_master(frame_kind::refusal, refusal());
    for (const auto each : clients_) each.value.is_claim_sent = false;
    send_claims();
  }

  /// The claim of `own_client` goes first: if that is denied, the master takes none of the others.
  LOCKSTEP_COLD void send_claims() {
    const client* const own = clients_.find(own_client);
    if (!is_admitted() || own == nullptr || !own->has_claim) return;
    body_writer claims;
    for (const auto [id, each] : clients_) {
      if (each.has_claim && !std::exchange(each.is_claim_sent, true)) each.claim.write(claims);
    }
    if (!std::string_view(claims).empty()) send_to_master(frame_kind::claims, claims);
  }

  LOCKSTEP_COLD void on_refused(std::string_view setting, std::string_view reason) override {
    broadcast(false, frame_kind::refusal, body_writer().add(setting).add(reason));
  }

  LOCKSTEP_COLD void deny(body_reader& body) {
    const connection_id id = body.number();
    const std::string setting = body.message();
    const std::string reason = body.message();
    if (reason.empty() && has_begun_) stop_listening();  // The next relay needs the name.
    if (id == own_client) stop_connecting();
    if (!clients_.erase(id)) return;
    if (!reason.empty()) send(id, frame_kind::refusal, body_writer().add(setting).add(reason));
    close_gracefully(id);
  }

  LOCKSTEP_COLD void begin(body_reader& body) {
    const int machines = body.between(1, size_);
    std::vector<int> ranks;
    while (!body.at_end()) {
      const rank_claim claim = rank_claim::read(body, size_);
      if (clients_by_rank_.find(claim.rank) != nullptr) reject_frame("a rank twice");
      clients_by_rank_[claim.rank] = claim.client;
      ranks.push_back(claim.rank);
      client* const joined = clients_.find(claim.client);
      if (joined == nullptr || !joined->has_claim) continue;
      joined->has_joined = true;
      at(claim.client).allow_long_frames();
    }
    if (ranks.empty()) reject_frame("a welcome for nobody");
    has_begun_ = true;
    stop_connecting();
    own_rank_ = ranks.front();
    sort_ranks(ranks);
    broadcast(true, frame_kind::welcome, body_writer().add(machines).add(own_rank_).add(ranks));
  }

  /// Answers at once with what this relay knows, and asks the master too.
  LOCKSTEP_COLD void answer_status_request(connection_id id, double expired) {
    const join_status status{std::vector<int>(1, 0),
                             is_admitted()
                                 ? text(master_name(), " does not answer; it may be stopped")
                                 : why_not_admitted(),
                             !is_admitted()};
    send(id, frame_kind::status, body_writer().add_record(status));
    send_claims();
    if (clients_.at(id).is_claim_sent) {
      send_to_master(frame_kind::status_request, body_writer().add(id).add_seconds(expired));
    }
  }

  /// A rank's post starts with how many of the round's members are on this machine.
  void post(connection_id id, body_reader& body) {
    const int expected_here = body.between(1, size_);
    const round_part part = round_part::read(body, size_);
    open_round& round = rounds_[part.key];
    if (round.unsent.members == 0) round.since = now();
    round.unsent.merge(part);
    insert_id(round.waiting, id);
    round.heartbeat_at.reset();
    if (std::ssize(round.waiting) >= expected_here) send_posts(round);
  }

  [[gnu::noinline]] void send_posts(open_round& round) {
    if (round.unsent.members == 0) return;
    send_to_master(frame_kind::post, body_writer().add_record(round.unsent));
    round.unsent.clear();
  }

  void complete(const round_key& key, std::string_view result) {
    const open_round* const round = rounds_.find(key);
    if (round == nullptr) return;
    for (std::size_t i = round->waiting.size(); i-- > 0;) {
      send(round->waiting[i], frame_kind::result, result);
    }
    rounds_.erase(key);
  }

  LOCKSTEP_COLD void forward_partial(body_reader& body, std::string_view partial) {
    body.ranks(size_);
    const open_round* const round = rounds_.find(round_key::read(body));
    if (round == nullptr) return;
    for (const connection_id id : round->waiting) send_if_idle(id, frame_kind::partial, partial);
  }

  /// A message between two ranks of this machine does not pass through the master.
  [[gnu::noinline]] void route(int receiver, std::string_view message, bool is_from_client) {
    if (const connection_id* const id = clients_by_rank_.find(receiver)) {
      if (clients_.find(*id) != nullptr) send(*id, frame_kind::p2p_message, message);
    } else if (is_from_client) {
      send_to_master(frame_kind::p2p_message, message);
    }
  }

  LOCKSTEP_COLD void depart(connection_id id, const departure& gone) {
    send_to_master(frame_kind::departure, body_writer().add_record(gone));
    if (gone.kind == departure::cause::left_group) return;
    clients_.erase(id);
    close_gracefully(id);
  }

  LOCKSTEP_COLD void on_rank_end(connection_id id) override {
    const client& gone = clients_.at(id);
    if (gone.has_joined) {
      return depart(id, departure::of_rank(departure::cause::died, gone.claim.rank));
    }
    if (gone.is_claim_sent) send_to_master(frame_kind::withdrawn, body_writer().add(id));
    clients_.erase(id);
  }

  LOCKSTEP_COLD void fail(frame_kind kind, std::string_view body) {
    if (std::exchange(has_failed_, true)) return;
    broadcast(has_begun_, kind, body);
    stop_taking_clients();
  }

  /// Tells the ranks that they can reach nobody, because of `culprit`.
  LOCKSTEP_COLD void announce_link_closed(int culprit, std::string_view reason) {
    const departure gone = departure::of_rank(departure::cause::link_closed, culprit, reason);
    broadcast(true, frame_kind::departure, body_writer().add_record(gone));
  }

  LOCKSTEP_COLD void on_master_lost(const std::string& reason) override {
    if (!has_begun_) return;
    announce_link_closed(0, reason);
    stop_taking_clients();
  }

  /// A rank that comes from now on wants the next rendezvous, and will start another relay.
  LOCKSTEP_COLD void stop_taking_clients() {
    stop_listening();
    stop_connecting();
    for (const connection_id id : clients_.ids()) {
      if (clients_.at(id).has_joined) continue;
      close_gracefully(id);
      clients_.erase(id);
    }
  }

  LOCKSTEP_COLD void on_tick() override {
    maintain_connection();
    send_claims();
    // The master must know who has posted, to name those who have not.
    for (const auto [channel, round] : rounds_) {
      if (now() < round.since + tick / 2) continue;
      send_posts(round);
      if (round.heartbeat_at && now() < *round.heartbeat_at + 1) continue;
      round.heartbeat_at = now();
      for (const connection_id id : round.waiting) send_if_idle(id, frame_kind::heartbeat);
    }
  }

  [[nodiscard]] bool is_idle() const override {
    for (const auto each : rounds_) {
      if (!each.value.heartbeat_at) return false;
    }
    for (const auto each : clients_) {
      if (!each.value.is_claim_sent) return false;
    }
    return !is_connecting();
  }

  [[nodiscard]] LOCKSTEP_COLD bool is_needed() const override {
    for (const auto each : clients_) {
      if (each.value.has_joined) return !has_failed_ && is_admitted();
    }
    return false;
  }

  LOCKSTEP_COLD void on_stop() override {
    departure gone{.kind = departure::cause::disconnected, .relay_rank = own_rank_};
    for (const auto [id, each] : clients_) {
      if (each.has_joined) gone.ranks.push_back(each.claim.rank);
    }
    if (gone.ranks.empty()) return;
    sort_ranks(gone.ranks);
    gone.reason = text("it finished, and it carried ", config().host, "'s control link");
    send_to_master(frame_kind::departure, body_writer().add_record(gone));
    announce_link_closed(own_rank_, gone.reason);
  }

  /// The master learns of it too, or the other machines would wait for these ranks.
  LOCKSTEP_COLD void on_no_descriptor() override {
    if (has_begun_ || turns_callers_away()) return;
    const int rank = config().world.rank;
    turn_callers_away(describe_lack_of_files(
        rank, rank == 0 ? "machine and each local rank" : text("rank of ", config().host)));
    send_to_master(frame_kind::refusal, refusal());
    for (const connection_id id : clients_.ids()) {
      turn_away(id);
      clients_.erase(id);
    }
  }

  int size_;
  id_map<client> clients_;
  id_map<connection_id> clients_by_rank_;
  id_map<open_round> rounds_;
  int own_rank_ = 0;
  bool has_begun_ = false;
  bool has_failed_ = false;
};
using relay = basic_relay<>;

}  // namespace lockstep::detail
