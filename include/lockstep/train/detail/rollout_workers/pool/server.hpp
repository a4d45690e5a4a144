// Rank 0's listener. Its thread admits workers, takes their messages and notices their loss, also
// while the trainers are busy.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/acceptor.hpp"
#include "lockstep/comm/detail/bootstrap/messages.hpp"
#include "lockstep/train/detail/rollout_workers/link.hpp"
#include "lockstep/train/detail/rollout_workers/pool/plan.hpp"

namespace lockstep::detail {

/// One stay of one worker. Its first four fields never change, and the lock guards the rest.
struct joined_worker {
  std::int64_t id;
  connection_id link;
  std::vector<sent_part> parts;
  bool shares_memory;

  std::optional<std::string> loss = {};   ///< Why it is gone.
  std::optional<std::int64_t> live = {};  ///< The version of its weights.
  std::optional<std::int64_t> held = {};  ///< The last that it proved, live or staged.
  std::optional<std::string> ready = {};  ///< Its GPU, once it has come for an update.
  double heard_at = 0;
  bool uses_nccl = false;
  std::int64_t buckets_sent = 0;
  std::int64_t buckets_taken = 0;
  std::deque<std::string> exchanges = {};
};
using worker_pointer = std::shared_ptr<joined_worker>;

/// Binds as the bootstrap does. The address may belong to trainers that are about to end.
LOCKSTEP_LAZY
descriptor listen_for_workers(const call_info& call, const tcp_config& config) {
  for (const double until = now() + time_to_come;; wait_for_socket({}, 0.02)) {
    descriptor listener = config.port == no_port
                              ? trainers_socket(config).listen(call)
                              : listen_for(config.world.master_address, config.port);
    const int code = errno;
    if (listener) return listener;
    if ((config.port == no_port || code == EADDRINUSE) && now() < until) continue;
    call.refuse_launch("", config.port == no_port
                               ? text("other trainers on this machine have this address.job; "
                                      "give each job its own")
                               : text("cannot listen on port ", config.port, ": ",
                                      system_message(code), "; give a free address.port"));
  }
}

/// Every call needs the lock.
LOCKSTEP_LAZY
class basic_worker_server final : public locked_loop<acceptor> {
 public:
  /// `sources` and `ring`, the file of the shared memory, outlive it.
  basic_worker_server(const call_info& call, const tcp_config& config,
                      const source_tensors& sources, const descriptor& ring,
                      std::int64_t bucket_bytes)
      : locked_loop(call, config, listen_for_workers(call, config)),
        sources_(sources),
        ring_(ring),
        bucket_bytes_(bucket_bytes) {}

  void on_accept(descriptor socket) override {
    if (config().port != no_port || peer_is_this_user(socket))
      acceptor::on_accept(std::move(socket));
  }

  /// By ascending id.
  [[nodiscard]] std::vector<worker_pointer> workers() const {
    std::vector<worker_pointer> all;
    for (const auto [id, worker] : by_id_) all.push_back(worker);
    return all;
  }

  [[nodiscard]] joined_worker* find(std::int64_t id) const {
    const worker_pointer* const found = by_id_.find(id);
    return found == nullptr ? nullptr : found->get();
  }

  void tell(const joined_worker& worker, std::string_view body) { send_body(worker.link, body); }

  [[nodiscard]] bool has_unsent(const joined_worker& worker) {
    return !worker.loss && at(worker.link).has_unsent();
  }

  /// Closes its connection, and tells it, the other workers and the trainers why.
  void lose(joined_worker& worker, const std::string& reason) {
    if (worker.loss) return;
    worker.loss = reason;
    announce_loss(worker.id, reason);
    close_gracefully(worker.link);
    callers_.erase(worker.link);
    by_id_.erase(worker.id);  // It may free the worker.
  }

  std::deque<rollout_event> events;
  std::string failure;  ///< Why the trainers end, unless they have finished.

 private:
  struct caller {
    std::string machine;
    worker_pointer worker = {};  ///< Null until it has been accepted.
  };

  void announce_loss(std::int64_t id, const std::string& reason) {
    events.push_back({rollout_event_kind::lost, id, {}, {}, reason});
    const body_writer body = write_loss(id, reason);
    for (const auto [each, worker] : by_id_) tell(*worker, body);
  }

  void on_admitted(connection_id id, const std::string& name) override {
    callers_[id].machine = name;
  }

  void on_machine_frame(connection_id id, frame_kind kind, body_reader& body) override {
    if (kind == frame_kind::heartbeat) return;
    const rollout_tag tag = read_tag(kind, body);
    const worker_pointer worker = callers_.at(id).worker;
    if (!worker && tag == rollout_tag::declaration) return consider(id, body);
    if (!worker) reject_frame("a frame out of turn");
    worker->heard_at = now();
    if (tag == rollout_tag::message) {
      events.push_back(read_message(worker->id, body));
    } else if (tag == rollout_tag::ready) {
      worker->ready = body.bytes();
    } else if (tag == rollout_tag::taken) {
      ++worker->buckets_taken;
    } else if (tag == rollout_tag::holds) {
      worker->held = body.wide_between(0, INT64_MAX);
      if (body.flag()) worker->live = worker->held;
    } else if (tag == rollout_tag::exchange) {
      worker->exchanges.emplace_back(body.bytes());
    } else if (tag == rollout_tag::lost) {
      body.number();
      lose(*worker, printable(body.bytes(), true));
    } else if (tag != rollout_tag::waiting) {
      reject_frame("a frame out of turn");
    }
  }

  /// Accepts or refuses a declaration.
  void consider(connection_id from, body_reader& body) {
    const std::int64_t version = body.number();
    const std::int64_t id = body.wide_between(0, INT64_MAX);
    if (find(id) != nullptr) {
      return refuse(from, {worker_refusal::for_now,
                           text("another worker has the id ", id, "; give each its own")});
    }
    worker_plan plan;
    std::string_view socket_name;
    if (version == rollout_protocol_version) {
      const bool is_partial = body.flag();
      socket_name = body.bytes();
      plan = plan_for(sources_, read_tensors(body), is_partial);
    } else {
      plan.refusal = {worker_refusal::protocol,
                      text("the worker speaks version ", version, " of the protocol, not ",
                           rollout_protocol_version, "; build both from the same lockstep")};
    }
    if (!plan.refusal.reason.empty()) {
      announce_loss(id, plan.refusal.reason);
      return refuse(from, plan.refusal);
    }
    const bool shares_memory = !socket_name.empty() && send_ring(socket_name);
    body_writer answer =
        tagged(rollout_tag::accepted).add(bucket_bytes_).add(shares_memory ? 1 : 0);
    for (const std::size_t number : plan.numbers) answer.add(static_cast<std::int64_t>(number));
    send_body(from, answer);
    by_id_[id] = callers_.at(from).worker = std::make_shared<joined_worker>(
        joined_worker{id, from, std::move(plan.parts), shares_memory});
    events.push_back({rollout_event_kind::joined, id});
  }

  void refuse(connection_id from, const worker_refusal& why) {
    body_writer body = tagged(rollout_tag::refusal).add(why.cause).add(why.reason);
    send_body(from, body.add(why.argument).add(why.actual).add(why.expected));
    close_gracefully(from);
    callers_.erase(from);
  }

  /// False unless the worker is this user's, on this machine.
  [[nodiscard]] bool send_ring(std::string_view socket_name) const {
    try {
      const descriptor socket = worker_socket(socket_name).connect({"worker_pool", nowhere});
      return socket && peer_is_this_user(socket) && send_packet(socket, "ring", ring_.get());
    } catch (const launch_error&) {  // It has no descriptor to spare.
      return false;
    }
  }

  void on_machine_end(connection_id id, const bad_frame* violation) override {
    const caller* const found = callers_.find(id);
    if (found == nullptr || !found->worker) return static_cast<void>(callers_.erase(id));
    lose(*worker_pointer(found->worker),
         violation != nullptr ? text("it ", violation->what())
         : at(id).was_closed_by_peer()
             ? text(rank_died)
             : text("its machine, ", found->machine,
                    ", went silent: ", system_message(at(id).error_code())));
  }

  void on_tick() override {
    expire_handshakes();
    if (config().port == no_port) return;
    for (const worker_pointer& worker : workers()) {
      if (!has_gone_silent(worker->link, config().silence_limit)) continue;
      lose(*worker, text("its machine, ", callers_.at(worker->link).machine,
                         ", went silent: nothing has come from it for ", config().silence_limit,
                         " s; check that it is up, and the network"));
    }
  }

  void on_stop() override {
    for (const auto [id, worker] : by_id_) tell(*worker, tagged(rollout_tag::ended).add(failure));
  }

  void on_full() override {}  // A worker that is kept out tries again.
  [[nodiscard]] bool is_idle() const override { return true; }

  const source_tensors& sources_;
  const descriptor& ring_;
  std::int64_t bucket_bytes_;
  id_map<caller> callers_;  // By connection.
  id_map<worker_pointer> by_id_;
};
using worker_server = basic_worker_server<>;

}  // namespace lockstep::detail
