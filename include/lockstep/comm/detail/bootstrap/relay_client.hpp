// A rank's end of the control link, once the job has begun. It only sends and sorts frames; what
// they mean, and how long to wait for them, is for the TCP transport to decide.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/link_endpoint.hpp"
#include "lockstep/comm/detail/bootstrap/messages.hpp"
#include "lockstep/core/detail/function_ref.hpp"

namespace lockstep::detail {

/// The master's latest frame about a round that this rank has posted to.
LOCKSTEP_LAZY
struct basic_round_update {
  round_part posts;  ///< Without members, if nothing has come.
  bool is_complete = false;
  std::vector<int> stopped;  ///< Ranks whose relays have stopped sending heartbeats.
};
using round_update = basic_round_update<>;

/// Its owner must serialise all calls but `await_traffic`, `failure` and the constant properties.
LOCKSTEP_LAZY
class basic_relay_client {
 public:
  /// `join` connects the endpoint.
  LOCKSTEP_COLD basic_relay_client(int rank, int size, function_ref<void(link_endpoint&)> join)
      : rank_(rank), size_(size) {
    join(link_);
    enter_group(0);
    handle_frames();  // They may have come right behind the welcome.
  }
  basic_relay_client(const basic_relay_client&) = delete;
  basic_relay_client& operator=(const basic_relay_client&) = delete;

  /// A rank that runs a relay or the master then waits, as `set_grace_period` allows.
  LOCKSTEP_COLD ~basic_relay_client() {
    if (process_.is_inherited()) return;  // A forked helper's exit is not the rank's.
    try {
      send_departure(departure::cause::finished, 0);
      while (is_sending() && now() < to_relay().sent_at() + 1) {
        await_traffic(true, max_sleep);
        progress();
      }
    } catch (...) {  // Out of memory. The others will take it for a death.
      ::shutdown(to_relay().socket().get(), SHUT_RDWR);
    }
  }

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] int machines() const noexcept { return link_.machines; }
  [[nodiscard]] int relay_rank() const noexcept { return link_.relay_rank; }
  [[nodiscard]] const std::vector<int>& local_ranks() const noexcept { return link_.local_ranks; }
  [[nodiscard]] bool is_sending() const noexcept { return link_.to_relay->has_unsent(); }
  [[nodiscard]] bool is_closed() const noexcept { return is_closed_; }
  /// When the relay last sent anything.
  [[nodiscard]] double received_at() const noexcept { return link_.to_relay->received_at(); }

  /// The first failure that this rank has received or reported, or null. It is written once.
  [[nodiscard]] const failure_record* failure() const noexcept {
    return has_failed_.load(std::memory_order_acquire) ? &failure_ : nullptr;
  }

  /// In the order of arrival. Those from a group are kept only while this rank is in it.
  [[nodiscard]] const id_map<departure>& departures() const noexcept { return departures_; }

  /// How long the destructor waits for the ranks that depend on this one's relay or master.
  void set_grace_period(double seconds) noexcept {
    link_.relay_loop.set_grace_period(seconds);
    link_.master_loop.set_grace_period(seconds);
  }

  void enter_group(std::int64_t group) { groups_[group]; }

  LOCKSTEP_COLD void leave_group(std::int64_t group) {
    groups_.erase(group);
    for (const std::int64_t id : departures_.ids()) {
      if (!is_relevant(departures_.at(id))) departures_.erase(id);
    }
    send_departure(departure::cause::left_group, group);
  }

  /// Takes part in a round of `members` ranks, of which `members_here` are on this machine.
  void post(const round_key& key, int members, int members_here, std::string_view call,
            std::string_view payload) {
    const std::vector<int> self(1, rank_);
    round_part mine;
    mine.key = key;
    mine.members = members;
    mine.signatures.add(call, self);
    if (!payload.empty()) mine.payloads.add(payload, self);
    rounds_[key];
    to_relay().send(frame_kind::post, body_writer().add(members_here).add_record(mine));
  }

  /// Moves the round's update to `update`, if one has come since the last call.
  bool take_update(const round_key& key, round_update& update) {
    round_update* const latest = rounds_.find(key);
    if (latest == nullptr || latest->posts.members == 0) return false;
    update = std::move(*latest);
    latest->posts.clear();
    if (update.is_complete) rounds_.erase(key);
    return true;
  }

  /// If it is sent before this rank's post, it arrives before that round's result.
  void send_message(int receiver, const round_key& key, std::string_view contents) {
    to_relay().send(frame_kind::p2p_message,
                    body_writer().add(receiver).add(rank_).add_record(key).add(contents));
  }

  /// Replaces `by_sender` with the round's point-to-point messages.
  void take_messages(const round_key& key, id_map<std::string>& by_sender) {
    by_sender.clear();
    if (id_map<std::string>* const received = messages_.find(key)) by_sender.swap(*received);
    messages_.erase(key);
  }

  /// Shows all ranks what this one waits for. Empty contents withdraw that.
  LOCKSTEP_COLD void publish_wait(std::string_view contents) {
    to_relay().send(frame_kind::wait_record, body_writer().add(rank_).add(contents));
  }

  /// By rank.
  [[nodiscard]] const id_map<std::string>& waits() const noexcept { return waits_; }

  /// Fails the job, unless it has failed already.
  LOCKSTEP_COLD void report(const failure_record& cause) {
    if (keep_failure(cause)) to_relay().send(frame_kind::failure, write_failure(cause));
  }

  /// Fails the job for ranks that have died or lost their link, and blames the rank at fault.
  LOCKSTEP_COLD void report_loss(const departure& gone) {
    report(failure_record::of_rank(
        gone.kind == departure::cause::disconnected ? gone.relay_rank : gone.ranks.front(),
        gone.kind == departure::cause::died ? rank_died : gone.reason));
  }

  /// Sleeps until `progress` has something to do, or `seconds` have passed.
  void await_traffic(bool sending, double seconds) const noexcept {
    const auto events = static_cast<short>(sending ? POLLIN | POLLOUT : POLLIN);
    pollfd watched{link_.to_relay->socket().get(), events, 0};
    ::poll(&watched, 1, static_cast<int>(std::ceil(seconds * 1000)));
  }

  /// Sends what is queued and handles what has arrived, without blocking.
  [[gnu::noinline]] void progress() {
    to_relay().flush();
    for (auto got = read_result::some; got == read_result::some && !is_closed_;) {
      got = to_relay().read();
      if (got == read_result::some) handle_frames();
      if (got == read_result::end) {
        record_link_closed(rank_died, ", and it carried this machine's control link");
      }
    }
  }

 private:
  connection& to_relay() noexcept { return *link_.to_relay; }

  bool keep_failure(const failure_record& cause) noexcept {
    if (has_failed_.load(std::memory_order_relaxed)) return false;
    failure_ = cause;
    has_failed_.store(true, std::memory_order_release);
    return true;
  }

  LOCKSTEP_COLD void send_departure(departure::cause kind, std::int64_t group) {
    const departure gone = departure::of_rank(kind, rank_, "", group);
    to_relay().send(frame_kind::departure, body_writer().add_record(gone));
  }

  [[nodiscard]] bool is_relevant(const departure& gone) const {
    return gone.kind != departure::cause::left_group || groups_.find(gone.group) != nullptr;
  }

  LOCKSTEP_COLD void record(departure&& gone) {
    if (is_closed_ || !is_relevant(gone)) return;
    is_closed_ = gone.kind == departure::cause::link_closed;
    departures_.emplace(departure_count_++, std::move(gone));
  }

  LOCKSTEP_COLD void record_link_closed(std::string_view start, std::string_view rest) {
    record(departure::of_rank(departure::cause::link_closed, relay_rank(), text(start, rest)));
  }

  [[gnu::noinline]] void handle_frames() {
    try {
      while (const frame next = to_relay().next()) {
        body_reader body(next.body);
        handle_frame(next.kind, body);
      }
    } catch (const bad_frame& violation) {
      record_link_closed("its control link ", violation.what());
    }
  }

  void handle_frame(frame_kind kind, body_reader& body) {
    if (kind == frame_kind::result || kind == frame_kind::partial) {
      const bool is_complete = kind == frame_kind::result;
      std::vector<int> stopped = is_complete ? std::vector<int>() : body.ranks(size_);
      round_update update{round_part::read(body, size_), is_complete, std::move(stopped)};
      if (round_update* const latest = rounds_.find(update.posts.key)) *latest = std::move(update);
    } else if (kind == frame_kind::p2p_message) {
      body.between(rank_, rank_);
      const int sender = body.between(0, size_ - 1);
      const round_key key = round_key::read(body);
      messages_[key][sender] = body.bytes();
    } else if (kind != frame_kind::heartbeat) {
      handle_rare_frame(kind, body);
    }
  }

  LOCKSTEP_COLD void handle_rare_frame(frame_kind kind, body_reader& body) {
    if (kind == frame_kind::wait_record) {
      const int author = body.between(0, size_ - 1);
      if ((waits_[author] = body.bytes()).empty()) waits_.erase(author);
    } else if (kind == frame_kind::departure) {
      while (!body.at_end()) record(departure::read(body, size_));
    } else if (kind == frame_kind::failure) {
      keep_failure(read_failure(body, size_));
    } else if (kind != frame_kind::status) {
      reject_frame("a frame out of turn");
    }
  }

  link_endpoint link_;
  int rank_;
  int size_;
  id_map<std::int64_t> groups_;  // Used as a set.
  id_map<round_update> rounds_;
  id_map<id_map<std::string>> messages_;  // By round, then by sender.
  id_map<std::string> waits_;
  id_map<departure> departures_;
  std::int64_t departure_count_ = 0;
  failure_record failure_ = {};
  std::atomic<bool> has_failed_ = false;
  bool is_closed_ = false;
  fork_guard process_;
};
using relay_client = basic_relay_client<>;

}  // namespace lockstep::detail
