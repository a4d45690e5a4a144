// How the processes of one machine meet: rank 0 listens, and hands each rank the shared memory.
//
// Both frames have a fixed size and start with a magic and a version. Nothing is allocated on a
// peer's word, and every wait has a deadline.
#pragma once

#include <algorithm>
#include <bitset>
#include <cerrno>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/unix_socket.hpp"
#include "lockstep/comm/detail/bootstrap/world.hpp"
#include "lockstep/core/detail/clock.hpp"

namespace lockstep::detail {

/// A set of ranks that can live in a frame or in shared memory.
class rank_set {
 public:
  rank_set() = default;
  explicit rank_set(const std::vector<int>& ranks) {
    for (const int rank : ranks) members_.set(static_cast<std::size_t>(rank));
  }

  [[nodiscard]] std::vector<int> list() const {
    std::vector<int> ranks;
    for (std::size_t rank = 0; rank < members_.size(); ++rank) {
      if (members_[rank]) ranks.push_back(static_cast<int>(rank));
    }
    return ranks;
  }

 private:
  std::bitset<most_local_ranks> members_;
};

[[noreturn]] LOCKSTEP_COLD void throw_timeout(const call_info& call, std::string_view what,
                                              std::string_view details, std::vector<int> missing,
                                              double seconds) {
  auto made = call.make<timeout_error>(what, details);
  made.missing = std::move(missing);
  made.seconds = seconds;
  throw std::move(made);
}

struct frame_header {
  /// Raise it whenever a frame or the layout of the shared memory changes.
  static constexpr std::uint32_t current_version = 1;

  short_text<8> magic = {{'l', 'o', 'c', 'k', 's', 't', 'e', 'p'}};
  std::uint32_t version = current_version;

  [[nodiscard]] bool is_ours() const noexcept { return magic.view() == "lockstep"; }
};

struct hello_frame {
  frame_header header;
  std::int32_t rank = 0;
  std::int32_t size = 0;
  float seconds_left = 0;  ///< Rank 0 answers before the least patient rank gives up.
  double timeout = 0;
};

struct reply_frame {
  enum class verdict : std::uint32_t { welcome, refused, timed_out };

  frame_header header;
  verdict outcome = verdict::refused;
  double seconds = 0;
  rank_set missing = {};
  short_text<1024> reason = {};
};

LOCKSTEP_LAZY
class rendezvous {
 public:
  /// `while_waiting` is called at least every 50 ms, and may throw.
  rendezvous(const call_info& call, const world_info& world, double timeout,
             std::function<void(const std::vector<int>& missing)> while_waiting)
      : call_(call),
        world_(world),
        address_(name_for(world)),
        while_waiting_(std::move(while_waiting)),
        timeout_(timeout),
        deadline_(now() + timeout) {}

  static std::string name_for(const world_info& world) {
    return text("lockstep/", ::geteuid(), "/", world.master_port, "/", world.job);
  }

  /// As rank 0: gives `memory` to every rank, and returns when each has taken its seat or died.
  void host(const descriptor& memory) {
    descriptor listener = address_.listen(call_);
    if (!listener) {
      join([](descriptor) {});  // The holder of the name knows best what is wrong.
      call_.refuse_launch("RANK", "rank 0 is claimed twice; give each process its own RANK");
    }
    seats_.resize(static_cast<std::size_t>(world_.size));
    for (auto absent = missing(); !absent.empty(); absent = missing()) {
      if (now() >= deadline_) give_up(absent);
      while_waiting_(absent);
      serve(listener);
    }
    listener = {};  // Before any rank can go on to a second `connect`, and find it stale.
    reply_frame welcome{.header = {}, .outcome = reply_frame::verdict::welcome};
    for (const descriptor& seat : seats_) {
      if (seat) frame_message(&welcome, sizeof welcome).send(seat, memory.get());
    }
    deadline_ = now() + timeout_;
    for (int rank = 1; rank < world_.size; ++rank) {
      if (!await(seats_[static_cast<std::size_t>(rank)], deadline_, {rank})) give_up({rank});
    }
  }

  /// As any other rank: calls `take_seat` with rank 0's memory, and only then hangs up.
  void join(const std::function<void(descriptor memory)>& take_seat) {
    descriptor socket;
    while (!(socket = address_.dial(call_))) {
      if (now() >= deadline_) give_up({0});
      while_waiting_({0});
      wait_readable(nullptr, 0, 0.002);
    }
    if (!peer_is_this_user(socket)) refuse_host("belongs to another user");
    hello_frame hello{
        {}, world_.rank, world_.size, static_cast<float>(deadline_ - now()), timeout_};
    frame_message(&hello, sizeof hello).send(socket);
    constexpr double time_to_answer = 1;
    if (!await(socket, deadline_ + time_to_answer, {})) give_up({0});

    reply_frame reply;
    descriptor memory;
    frame_message message(&reply, sizeof reply);
    ssize_t length = message.receive(socket, &memory);
    // A peer that hangs up with our hello unread is reported once, ahead of what it had sent.
    if (length < 0 && errno == ECONNRESET) length = message.receive(socket, &memory);
    if (length <= 0) {
      call_.refuse_launch("", text("rank 0 left before the ranks had met, or has met another rank ",
                                   world_.rank, " already; see its output, and check each RANK"));
    }
    if (length != sizeof reply || !reply.header.is_ours() ||
        reply.header.version != frame_header::current_version) {
      const auto kept = std::min(sizeof reply, static_cast<std::size_t>(length));
      refuse_host(text("is not this version of lockstep: it sent ",
                       quoted({reinterpret_cast<const char*>(&reply), kept})));
    }
    if (reply.outcome == reply_frame::verdict::timed_out) {
      throw_timeout(call_, reply.reason.view(), "", reply.missing.list(), reply.seconds);
    }
    if (reply.outcome != reply_frame::verdict::welcome)
      call_.refuse_launch("", reply.reason.view());
    if (!memory) call_.refuse_system("receive the shared memory", EMFILE);
    take_seat(std::move(memory));
  }

 private:
  /// Past this many connections that have said nothing, the oldest is dropped.
  [[nodiscard]] std::size_t most_silent() const noexcept { return seats_.size() + 64; }

  [[nodiscard]] std::vector<int> missing() const {
    std::vector<int> ranks;
    for (std::size_t rank = 1; rank < seats_.size(); ++rank) {
      if (!seats_[rank]) ranks.push_back(static_cast<int>(rank));
    }
    return ranks;
  }

  bool await(const descriptor& socket, double deadline, const std::vector<int>& absent) const {
    pollfd watched{socket.get(), POLLIN, 0};
    while (!wait_readable(&watched, 1, nap_until(deadline))) {
      if (now() >= deadline) return false;
      while_waiting_(absent);
    }
    return true;
  }

  void serve(const descriptor& listener) {
    std::vector<pollfd> watched;
    watched.reserve(seats_.size() + silent_.size() + 1);
    for (const descriptor& seat : seats_) watched.push_back({seat.get(), POLLIN, 0});
    for (const descriptor& caller : silent_) watched.push_back({caller.get(), POLLIN, 0});
    watched.push_back({listener.get(), POLLIN, 0});
    if (!wait_readable(watched.data(), watched.size(), nap_until(deadline_))) return;

    for (std::size_t rank = 1; rank < seats_.size(); ++rank) {
      if (watched[rank].revents == 0) continue;
      const std::string reason =
          text("rank ", rank, " left before the ranks had met; see its output");
      tell_everyone({}, reason);
      call_.refuse_launch("", reason);
    }
    for (std::size_t i = 0; i < silent_.size(); ++i) {
      if (watched[seats_.size() + i].revents != 0) admit(std::move(silent_[i]));
    }
    std::erase_if(silent_, [](const descriptor& caller) { return !caller; });
    if (watched.back().revents == 0) return;
    descriptor caller(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!caller && (errno == EMFILE || errno == ENFILE))
      call_.refuse_system("accept a rank", errno);
    if (caller && peer_is_this_user(caller)) silent_.push_back(std::move(caller));
    if (silent_.size() > most_silent()) silent_.erase(silent_.begin());
  }

  /// Seats the caller, or drops it: a lockstep process with a reason, a stranger without.
  void admit(descriptor caller) {
    hello_frame hello;
    const ssize_t length = frame_message(&hello, sizeof hello).receive(caller);
    if (std::cmp_less(length, sizeof hello.header) || !hello.header.is_ours()) return;
    std::string fault;
    if (hello.header.version != frame_header::current_version || length != sizeof hello) {
      fault = "a process runs another version of lockstep; build every rank from the same";
    } else if (hello.size != world_.size) {
      fault = text("rank ", hello.rank, " has WORLD_SIZE ", hello.size, " but rank 0 has ",
                   world_.size, "; give every rank the same, and each job its own MASTER_PORT");
    } else if (hello.rank < 0 || hello.rank >= world_.size) {
      return;
    } else if (hello.rank == 0 || seats_[static_cast<std::size_t>(hello.rank)]) {
      fault = text("rank ", hello.rank, " is claimed twice; give each process its own RANK, ",
                   "and each job its own MASTER_PORT");
    } else {
      const double theirs = now() + static_cast<double>(hello.seconds_left);
      if (theirs < deadline_) timeout_ = hello.timeout;
      deadline_ = std::min(deadline_, theirs);
      seats_[static_cast<std::size_t>(hello.rank)] = std::move(caller);
      return;
    }
    reply_frame reply;
    reply.reason.assign(fault);
    frame_message(&reply, sizeof reply).send(caller);
    last_refusal_ = fault;
  }

  void tell_everyone(reply_frame reply, std::string_view reason) const {
    reply.reason.assign(reason);
    for (const descriptor& seat : seats_) {
      if (seat) frame_message(&reply, sizeof reply).send(seat);
    }
  }

  [[noreturn]] void give_up(const std::vector<int>& absent) const {
    const std::string reason =
        text(rank_list(absent), " of ", world_.size, " did not join within ", timeout_, " s; ",
             last_refusal_.empty() ? "check that every rank started, with the same MASTER_PORT; if "
                                     "some are on other machines, MASTER_ADDR must be set, and "
                                     "not to loopback"
                                   : "meanwhile, " + last_refusal_);
    tell_everyone({{}, reply_frame::verdict::timed_out, timeout_, rank_set(absent)}, reason);
    throw_timeout(call_, reason, "", absent, timeout_);
  }

  [[noreturn]] void refuse_host(std::string_view what) const {
    call_.refuse_launch("MASTER_PORT", text("the listener for MASTER_PORT ", world_.master_port,
                                            " ", what, "; give this job another MASTER_PORT"));
  }

  call_info call_;
  world_info world_;
  local_address address_;
  std::function<void(const std::vector<int>&)> while_waiting_;
  double timeout_;
  double deadline_;
  std::vector<descriptor> seats_;   // By rank.
  std::vector<descriptor> silent_;  // Oldest first.
  std::string last_refusal_;
};

}  // namespace lockstep::detail
