// The rendezvous of one machine's processes: rank 0 listens on a Unix socket, and passes each rank
// the descriptor of the shared memory.
//
// Each packet is one frame of bounded length, and every wait has a deadline.
#pragma once

#include <poll.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/local_job.hpp"
#include "lockstep/comm/detail/bootstrap/messages.hpp"
#include "lockstep/comm/detail/bootstrap/open_files.hpp"
#include "lockstep/comm/detail/bootstrap/unix_socket.hpp"
#include "lockstep/comm/detail/checks/wait_monitor.hpp"
#include "lockstep/core/detail/clock.hpp"
#include "lockstep/core/detail/function_ref.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_unix_rendezvous {
 public:
  LOCKSTEP_COLD basic_unix_rendezvous(const call_info& call, const local_job& job,
                                      const timeouts& limits)
      : call_(call),
        job_(job),
        address_(socket_name(job)),
        monitor_(call, limits),
        timeout_(limits.timeout),
        deadline_(now() + timeout_) {}

  static std::string socket_name(const local_job& job) {
    return text("lockstep/", ::geteuid(), "/", job.master_port, "/", job.id);
  }

  /// As rank 0: sends `memory` to every rank, and returns true when each has disconnected or died.
  /// Returns false if `gives_up` does so before any rank has come.
  LOCKSTEP_COLD bool serve(const descriptor& memory, function_ref<bool()> gives_up) {
    descriptor listener = address_.listen(call_);
    if (!listener) {
      join();  // The holder of the name knows best what is wrong.
      call_.refuse_launch("RANK", "rank 0 is claimed twice; give each process its own RANK");
    }
    while (true) {
      std::vector<int> missing;
      for (int rank = 1; rank < job_.size; ++rank) {
        if (ranks_.find(rank) == nullptr) missing.push_back(rank);
      }
      if (missing.empty()) break;
      if (ranks_.empty() && gives_up()) return false;
      if (now() >= deadline_) time_out(missing);
      report_wait(missing);
      poll_sockets(listener);
    }
    listener = {};  // Before any rank can go on to a second `connect`, and find it stale.
    send_to_ranks(frame_kind::shm_grant, "", memory.get());
    deadline_ = now() + timeout_;
    for (const auto [rank, socket] : ranks_) {
      const std::vector<int> awaited(1, static_cast<int>(rank));
      if (!await(socket, deadline_, awaited)) time_out(awaited);
    }
    return true;
  }

  /// As any other rank: returns rank 0's memory. Rank 0 waits until this object is destroyed.
  LOCKSTEP_COLD descriptor join() {
    const std::vector<int> rank_0(1, 0);
    while (!(to_rank_0_ = address_.connect(call_))) {
      if (now() >= deadline_) time_out(rank_0);
      report_wait(rank_0);
      wait_for_socket({}, 0.002);
    }
    if (!peer_is_this_user(to_rank_0_)) refuse_listener("belongs to another user");
    body_writer request;
    request.add(job_.rank).add(job_.size).add_seconds(deadline_ - now()).add_seconds(timeout_);
    send(to_rank_0_, frame_kind::shm_request, request);
    constexpr double time_to_answer = 1;
    if (!await(to_rank_0_, deadline_ + time_to_answer, {})) time_out(rank_0);

    descriptor memory;
    const std::string packet = receive_packet(to_rank_0_, longest_packet, &memory);
    if (packet.empty()) {
      call_.refuse_launch("", text("rank 0 left before the ranks had met, or has met another rank ",
                                   job_.rank, " already; see its output, and check each RANK"));
    }
    try {
      const frame reply = parse_packet(packet);
      body_reader body(reply.body);
      if (reply.kind == frame_kind::join_timeout) {
        join_status::read(body, job_.size).throw_timeout(call_, job_.size);
      }
      if (reply.kind == frame_kind::refusal) {
        const std::string setting = body.message();
        call_.refuse_launch(setting, body.message());
      }
      if (reply.kind != frame_kind::shm_grant) reject_frame("a frame out of turn");
    } catch (const bad_frame&) {
      refuse_listener(text("is not this version of lockstep: it sent ", quoted(packet)));
    }
    if (!memory) call_.refuse_system("receive the shared memory", EMFILE);
    return memory;
  }

 private:
  /// The longest is a `join_status` that lists every second rank, in 3 bytes each, and a cause.
  static constexpr std::size_t longest_packet = 4096;
  static_assert(most_local_ranks / 2 * 3 + 1024 <= longest_packet);

  /// Throws `bad_frame` unless `packet` is exactly one frame of this version. Not even a refusal is
  /// taken from another, since the packets of version 1 were no frames but start like one.
  [[nodiscard]] LOCKSTEP_COLD frame parse_packet(std::string_view packet) const {
    const frame found = parse_frame(packet, job_.id, longest_packet - frame_header_bytes);
    if (found.bytes != packet.size() || found.version != protocol_version) {
      reject_frame("a packet that is not one frame");
    }
    return found;
  }

  LOCKSTEP_COLD void send(const descriptor& socket, frame_kind kind, std::string_view body,
                          int attached = -1) const {
    std::string packet;
    append_frame(packet, job_.id, kind, body);
    send_packet(socket, packet, attached);
  }

  LOCKSTEP_COLD void send_to_ranks(frame_kind kind, std::string_view body,
                                   int attached = -1) const {
    for (const auto [rank, socket] : ranks_) send(socket, kind, body, attached);
  }

  [[noreturn]] LOCKSTEP_COLD void refuse_all(const std::string& reason) const {
    send_to_ranks(frame_kind::refusal, body_writer().add("").add(reason));
    call_.refuse_launch("", reason);
  }

  LOCKSTEP_COLD void report_wait(const std::vector<int>& missing) {
    monitor_.tick(monitor_.waited(), [&] {
      return text("\n  rank ", job_.rank, " waits for ",
                  missing.empty() ? text("the other ranks") : rank_list(missing), " to join");
    });
  }

  LOCKSTEP_COLD bool await(const descriptor& socket, double deadline,
                           const std::vector<int>& missing) {
    while (!wait_for_socket(socket, sleep_seconds_until(deadline))) {
      if (now() >= deadline) return false;
      report_wait(missing);
    }
    return true;
  }

  LOCKSTEP_COLD void poll_sockets(const descriptor& listener) {
    std::vector<pollfd> watched(1 + ranks_.size() + pending_.size(), {listener.get(), POLLIN, 0});
    pollfd* next = watched.data();
    for (const auto [rank, socket] : ranks_) (++next)->fd = socket.get();
    for (const auto [id, socket] : pending_) (++next)->fd = socket.get();
    const int milliseconds = static_cast<int>(sleep_seconds_until(deadline_) * 1000) + 1;
    if (::poll(watched.data(), watched.size(), milliseconds) <= 0) return;

    next = watched.data();
    for (const auto [rank, socket] : ranks_) {
      if ((++next)->revents == 0) continue;
      refuse_all(text("rank ", rank, " left before the ranks had met; see its output"));
    }
    for (const std::int64_t id : pending_.ids()) {
      if ((++next)->revents == 0) continue;
      handle_request(pending_.at(id));
      pending_.erase(id);
    }
    if (watched.front().revents == 0) return;
    descriptor client = accept_socket(listener);
    if (!client && is_lack_of_files(errno)) refuse_for_lack_of_files(listener);
    if (client && peer_is_this_user(client)) pending_[++accepted_] = std::move(client);
    if (std::ssize(pending_) > job_.size + 64) pending_.erase((*pending_.begin()).id);
  }

  /// Tells the ranks that have come, and those that still do, so that none waits for its deadline.
  [[noreturn]] LOCKSTEP_COLD void refuse_for_lack_of_files(const descriptor& listener) {
    const std::string reason = describe_lack_of_files(0, text("of the ", job_.size, " ranks"));
    const body_writer refusal = body_writer().add("").add(reason);
    send_to_ranks(frame_kind::refusal, refusal);
    for (const auto [id, socket] : pending_) send(socket, frame_kind::refusal, refusal);
    std::int64_t told = std::ssize(ranks_) + std::ssize(pending_);
    ranks_.clear();
    pending_.clear();
    while (++told < job_.size && await(listener, std::min(deadline_, now() + time_to_come), {})) {
      send(accept_socket(listener), frame_kind::refusal, refusal);
    }
    call_.refuse_launch("", reason);
  }

  /// The rank that `client`'s process has joined as already, or -1. A process has one lock on the
  /// shared memory, and loses it when any of its threads leaves, so it can hold only one rank.
  [[nodiscard]] LOCKSTEP_COLD std::int64_t rank_of_process(const descriptor& client) const {
    const pid_t process = credentials_of_peer(client.get()).pid;
    for (const auto [rank, socket] : ranks_) {
      if (process > 0 && credentials_of_peer(socket.get()).pid == process) return rank;
    }
    return process == ::getpid() ? 0 : -1;
  }

  /// Moves `client` to `ranks_`, or refuses it: a lockstep process with a reason, any other
  /// without.
  LOCKSTEP_COLD void handle_request(descriptor& client) {
    const std::string packet = receive_packet(client, longest_packet);
    if (packet.size() < frame_magic.size() + 4 || !packet.starts_with(frame_magic)) return;
    try {
      const frame request = parse_packet(packet);
      if (request.kind != frame_kind::shm_request) reject_frame("a frame out of turn");
      body_reader body(request.body);
      const std::int64_t rank = body.number();
      const std::int64_t size = body.number();
      const double its_deadline = now() + body.seconds();
      const double its_timeout = body.seconds();
      if (size != job_.size) {
        last_refusal_ = text("rank ", rank, " has WORLD_SIZE ", size, " but rank 0 has ", job_.size,
                             "; give every rank the same, and each job its own MASTER_PORT");
      } else if (rank < 0 || rank >= size) {
        return;
      } else if (rank == 0 || ranks_.find(rank) != nullptr) {
        last_refusal_ = text("rank ", rank, " is claimed twice; give each process its own RANK, ",
                             "and each job its own MASTER_PORT");
      } else if (const std::int64_t twin = rank_of_process(client); twin >= 0) {
        ranks_[rank] = std::move(client);
        refuse_all(text("ranks ", twin, " and ", rank, " are threads of one process; give each ",
                        "rank a process of its own, or start them with run_threads"));
      } else {
        ranks_[rank] = std::move(client);
        // Rank 0 must answer before the rank with the earliest deadline gives up.
        if (its_deadline < deadline_) {
          deadline_ = its_deadline;
          timeout_ = its_timeout;
        }
        return;
      }
    } catch (const bad_frame&) {
      last_refusal_ = "a process runs another version of lockstep; build every rank from the same";
    }
    send(client, frame_kind::refusal, body_writer().add("").add(last_refusal_));
  }

  [[noreturn]] LOCKSTEP_COLD void time_out(const std::vector<int>& missing) const {
    const join_status status{
        missing,
        last_refusal_.empty() ? text("check that every rank started, with the same MASTER_PORT; if "
                                     "some are on other machines, MASTER_ADDR must be set, and "
                                     "not to loopback")
                              : text("meanwhile, ", last_refusal_),
        true, timeout_};
    send_to_ranks(frame_kind::join_timeout, body_writer().add_record(status));
    status.throw_timeout(call_, job_.size);
  }

  [[noreturn]] LOCKSTEP_COLD void refuse_listener(std::string_view what) const {
    call_.refuse_launch("MASTER_PORT", text("the listener for MASTER_PORT ", job_.master_port, " ",
                                            what, "; give this job another MASTER_PORT"));
  }

  call_info call_;
  local_job job_;
  unix_address address_;
  wait_monitor monitor_;
  double timeout_;
  double deadline_;
  descriptor to_rank_0_;
  id_map<descriptor> ranks_;    // Those that have joined.
  id_map<descriptor> pending_;  // Clients that have sent nothing. Of too many, the oldest goes.
  std::int64_t accepted_ = 0;
  std::string last_refusal_;
};
using unix_rendezvous = basic_unix_rendezvous<>;

}  // namespace lockstep::detail
