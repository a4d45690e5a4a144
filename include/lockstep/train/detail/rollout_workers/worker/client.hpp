// A worker's connection. Its thread joins the trainers, again after every loss, and queues what
// they send.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/connector.hpp"
#include "lockstep/comm/detail/transport/shm/segment.hpp"
#include "lockstep/train/detail/rollout_workers/link.hpp"

namespace lockstep::detail {

/// One stay with the trainers. Its first three fields never change, and the lock guards the rest.
struct worker_session {
  std::int64_t bucket_bytes = 0;
  std::vector<std::size_t> numbers;  ///< For each part of the worker's, the one that is sent.
  mapping ring;                      ///< Null unless memory is shared.

  bool is_open = true;
  double heard_at = now();
  std::deque<std::string> frames;  ///< The buckets and the commit of the update in progress.
  std::deque<std::string> exchanges;
};
using session_pointer = std::shared_ptr<worker_session>;

/// What waits for `receive`. An `updated` is work to do: an update to take, or a staged one to
/// switch to.
struct queued_event {
  session_pointer session;
  rollout_event event;
};

/// Every call needs the lock.
LOCKSTEP_LAZY
class basic_worker_client final : public locked_loop<connector> {
 public:
  struct declaration {
    std::int64_t id;
    bool is_staged;
    bool is_partial;
    bool may_share_memory;
    std::size_t parts;
    std::string tensors;  ///< From `write_tensors`.
  };

  basic_worker_client(const call_info& made_in, const tcp_config& config, declaration own)
      : locked_loop(made_in, config, descriptor()), own_(std::move(own)) {}

  void on_accept(descriptor /*socket*/) override {}  // It has no listener.

  /// False if the session is over.
  bool tell(const worker_session& session, std::string_view body) {
    if (session.is_open) send_to_master(frame_kind::p2p_message, body);
    return session.is_open;
  }

  /// The trainers then close the connection.
  void leave(const worker_session& session, const std::string& reason) {
    if (tell(session, write_loss(own_.id, reason))) end_session(rollout_event_kind::lost, reason);
  }

  /// A lost worker stays away until its user has seen the loss. One that hangs would otherwise come
  /// back at once, hold up every update, and keep its id from its replacement.
  void allow_joining() noexcept {
    stays_away_ = false;
    alone_since = now();
  }

  [[nodiscard]] bool has_joined() const noexcept { return session_ != nullptr; }

  /// Why it has not joined.
  [[nodiscard]] std::string obstacle() const {
    if (!obstacle_.empty()) return obstacle_;
    if (!is_connecting() && (is_admitted() || config().port == no_port))
      return "the trainers do not answer; check that their rank 0 is not stopped";
    return text(config().port == no_port ? "no trainers on this machine have this address.job"
                                         : without_remedy(why_not_admitted()),
                "; check that they have started, with the same address");
  }

  std::deque<queued_event> events;
  std::deque<queued_event> to_stage;      ///< The updates of a worker that stages.
  std::optional<worker_refusal> refusal;  ///< It is final.
  std::string refused_setting;
  double alone_since = now();
  std::string failure;  ///< Why the worker ends, unless it has finished.

 private:
  static constexpr call_info call{"rollout_worker", nowhere};

  /// The connector's remedies, and its name for the host, are those of a job's ranks.
  static std::string without_remedy(std::string_view cause) {
    cause = cause.substr(0, cause.find("; "));
    return text(skip(cause, "MASTER_ADDR") ? "address.host" : "", cause);
  }

  void on_rank_frame(connection_id /*id*/, frame_kind /*kind*/, body_reader& /*body*/) override {}
  void on_rank_end(connection_id /*id*/) override {}
  void on_no_descriptor() override { obstacle_ = "it has no descriptor left; raise `ulimit -n`"; }
  [[nodiscard]] bool is_idle() const override { return is_admitted(); }

  void on_tick() override {
    if (is_connecting() && (stays_away_ || now() < next_attempt_)) return;
    if (config().port != no_port) return maintain_connection();
    try {
      descriptor socket = is_connecting() ? trainers_socket(config()).connect(call) : descriptor();
      if (socket && peer_is_this_user(socket)) start_handshake(std::move(socket));
    } catch (const launch_error& refused) {
      obstacle_ = refused.what();
    }
  }

  void on_admitted() override {
    obstacle_.clear();
    std::string name = own_.may_share_memory ? in_hex(make_nonce()) : "";
    try {
      if (!name.empty()) ring_listener_ = worker_socket(name).listen(call);
    } catch (const launch_error&) {  // The buckets then come in frames.
      name.clear();
    }
    body_writer body = tagged(rollout_tag::declaration).add(rollout_protocol_version).add(own_.id);
    body.add(own_.is_partial ? 1 : 0).add(name);
    is_declared_ = true;
    send_to_master(frame_kind::p2p_message, text(std::string_view(body), own_.tensors));
  }

  void on_refused(std::string_view setting, std::string_view reason) override {
    const bool is_token = setting == "LOCKSTEP_TOKEN";
    refused_setting = is_token ? setting : "";
    refusal = {worker_refusal::protocol,
               text(without_remedy(reason),
                    is_token ? "; give the trainers and their workers the same LOCKSTEP_TOKEN"
                             : "; give the trainers' address, and build both from one lockstep")};
  }

  void on_master_frame(frame_kind kind, body_reader& body) override {
    if (kind == frame_kind::heartbeat) return;
    const std::string_view whole = body.rest();
    const rollout_tag tag = read_tag(kind, body);
    if (std::exchange(is_declared_, false))
      return tag == rollout_tag::refusal ? take_refusal(body) : start_session(tag, body);
    if (!session_) return;  // This worker has left, and the trainers do not know yet.
    session_->heard_at = now();
    if (tag == rollout_tag::bucket || tag == rollout_tag::commit) {
      session_->frames.emplace_back(whole);
    } else if (tag == rollout_tag::exchange) {
      session_->exchanges.emplace_back(body.bytes());
    } else if (tag == rollout_tag::message) {
      events.push_back({session_, read_message(own_.id, body)});
    } else if (tag == rollout_tag::begin) {
      (own_.is_staged ? to_stage : events)
          .push_back({session_, {rollout_event_kind::updated, own_.id, body.number()}});
    } else if (tag == rollout_tag::lost) {
      const std::int64_t id = body.number();
      const std::string reason = printable(body.bytes(), true);
      id == own_.id ? end_session(rollout_event_kind::lost, reason)
                    : events.push_back({session_, {rollout_event_kind::lost, id, {}, {}, reason}});
    } else if (tag == rollout_tag::ended) {
      const std::string reason = printable(body.bytes(), true);
      end_session(
          reason.empty() ? rollout_event_kind::trainers_ended : rollout_event_kind::trainers_lost,
          reason);
    } else if (tag != rollout_tag::waiting) {
      reject_frame("a frame out of turn");
    }
  }

  void take_refusal(body_reader& body) {
    const worker_refusal why{
        static_cast<worker_refusal::kind>(body.between(0, worker_refusal::tensors)), body.message(),
        body.message(), body.message(), body.message()};
    obstacle_ = why.reason;
    next_attempt_ = now() + 0.25;
    if (why.cause == worker_refusal::for_now) return;
    refusal = why;
    stop_connecting();
  }

  void start_session(rollout_tag tag, body_reader& body) {
    if (tag != rollout_tag::accepted) reject_frame("a frame out of turn");
    const auto made = std::make_shared<worker_session>();
    made->bucket_bytes = padded_bytes(body.wide_between(1, largest_update_bucket));
    const bool shares_memory = body.flag();
    while (made->numbers.size() < own_.parts) made->numbers.push_back(read_index(body, own_.parts));
    session_ = made;
    events.push_back({session_, {rollout_event_kind::joined, own_.id}});
    try {
      if (shares_memory) made->ring = map_ring(to_size(ring_buckets * made->bucket_bytes));
    } catch (const launch_error& refused) {
      leave(*made, refused.what());
      next_attempt_ = now() + 1;
    }
    ring_listener_ = {};
  }

  /// The trainers sent the descriptor before they answered.
  [[nodiscard]] mapping map_ring(std::size_t bytes) const {
    while (const descriptor socket = accept_socket(ring_listener_)) {
      descriptor file;
      if (peer_is_this_user(socket)) receive_packet(socket, 4, &file);
      struct stat status = {};
      if (file && ::fstat(file.get(), &status) == 0 && to_size(status.st_size) >= bytes)
        return map_shared(call, bytes, file.get());
    }
    call.refuse_system("receive the shared memory", EMFILE);
  }

  void on_master_lost(const std::string& reason) override {
    is_declared_ = false;
    if (!session_) return;
    end_session(
        rollout_event_kind::trainers_lost,
        reason.starts_with(rank_died) ? text("the trainers' rank 0 is gone: ", rank_died) : reason);
  }

  /// After a loss, the work that was queued is for nobody.
  void end_session(rollout_event_kind kind, const std::string& reason) {
    if (kind != rollout_event_kind::trainers_ended) {
      std::erase_if(events, [&](const queued_event& each) {
        return each.session == session_ && (each.event.kind == rollout_event_kind::message ||
                                            each.event.kind == rollout_event_kind::updated);
      });
    }
    stays_away_ = kind == rollout_event_kind::lost;
    session_->is_open = false;
    session_->frames.clear();
    events.push_back({std::exchange(session_, nullptr), {kind, own_.id, {}, {}, reason}});
    alone_since = now();
  }

  void on_stop() override {
    if (session_) leave(*session_pointer(session_), failure.empty() ? "it has left" : failure);
  }

  declaration own_;
  session_pointer session_;
  descriptor ring_listener_;
  bool is_declared_ = false;  // And not answered yet.
  bool stays_away_ = false;
  std::string obstacle_;
  double next_attempt_ = 0;
};
using worker_client = basic_worker_client<>;

}  // namespace lockstep::detail
