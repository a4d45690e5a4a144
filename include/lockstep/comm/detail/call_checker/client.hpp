// One rank's state in a call checker: its groups, what the server has told it, and what it
// concludes alone once rank 0 has gone. Its owner holds a lock around every call.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/checked_call.hpp"
#include "lockstep/comm/detail/call_checker/first_calls.hpp"
#include "lockstep/comm/detail/call_checker/link.hpp"
#include "lockstep/core/detail/checked_size.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_check_client {
 public:
  using sink = std::function<void(std::string_view)>;

  basic_check_client(int rank, const check_rules& rules, sink print)
      : rank_(rank), rules_(rules), print_(std::move(print)), link_(rank, rules.size) {}

  [[nodiscard]] check_link& link() noexcept { return link_; }
  [[nodiscard]] const std::optional<failure_record>& failure() const noexcept { return failure_; }
  [[nodiscard]] std::int64_t groups() const noexcept { return std::ssize(groups_); }
  /// Whether the server has nothing more to say to this rank.
  [[nodiscard]] bool is_over() const noexcept { return is_over_ || failure_; }
  /// Whether the process is to be ended now. It says so once.
  [[nodiscard]] bool must_end() noexcept { return now() >= end_at_ && spare(); }
  /// The program has learned of the failure. Says whether it would have been ended.
  bool spare() noexcept { return std::exchange(end_at_, infinity) != infinity; }

  LOCKSTEP_COLD void connect(const check_address& address, std::string_view host) {
    if (link_.is_welcomed() || is_over() || address.key == link_.address().key) return;
    first_calls_.reset();
    first_calls_.emplace(address.key);
    link_.aim_at(address, host);
  }

  /// `members` ascend.
  LOCKSTEP_COLD int add_group(std::string_view name, const std::vector<int>& members) {
    const std::int64_t channel = digest().add(body_writer().add(name).add(members)).value();
    for (std::size_t i = 0; i < groups_.size(); ++i) {
      if (groups_[i].mine.position.channel == channel) return static_cast<int>(i);
    }
    groups_.push_back({members.front() == 0, {{channel, 0}}});
    send(frame_kind::claims, body_writer().add(channel).add(shortened(name, 64)).add(members));
    return static_cast<int>(groups_.size()) - 1;
  }

  /// Says whether an earlier rank of this machine seems to have made another call.
  bool post(const checked_call& call, std::string_view place) {
    if (has_left_) return false;
    group& among = groups_[to_size(call.group)];
    last_call& mine = among.mine;
    ++mine.position.sequence;
    mine.digests = {digest().add(call.operation).add(call.arguments).value(),
                    call.reduction.empty() ? 0 : digest().add(call.reduction).value(),
                    call.compares_place ? digest().add(place).value() : 0};
    // The strings are used again, since an allocation costs as much as the system call.
    mine.call.assign(whole_characters(call.operation, 64)).append("(");
    mine.call.append(whole_characters(call.arguments, longest_arguments));
    if (!call.arguments.empty() && !call.reduction.empty()) mine.call.append(", ");
    mine.call.append(whole_characters(call.reduction, 64)).append(")");
    mine.place.assign(whole_characters(place, longest_place - 1));
    posted_at_ = now();
    if (!link_.is_welcomed() && !std::exchange(has_posted_, true)) heard_at_ = posted_at_;
    if (is_over()) return check_without_server(among, true), false;
    const posted_call posted = mine.posted(call.blocks);
    link_.send(frame_kind::post, body_.clear().add_record(posted));
    if (!first_calls_) return false;
    if (rank_ == 0) first_calls_->set_last_of_rank_0(posted);
    return first_calls_->differs(posted, rules_.compared());
  }

  void note(std::string_view place) {
    send(frame_kind::wait_record, body_writer().add(whole_characters(place, longest_place - 1)));
  }

  LOCKSTEP_COLD void depart(bool aborts, std::string_view reason) {
    if (std::exchange(has_left_, true)) return;
    own_reason_ = printable(shortened(reason, longest_reason));
    body_writer body;
    body.add(aborts ? 1 : 0).add(shortened(reason, longest_reason));
    for (const group& each : groups_) {
      if (rank_ == 0) body.add_record(each.mine.posted(false));
    }
    send(frame_kind::departure, body);
    link_.push();
  }

  /// After the wait that follows `depart`.
  LOCKSTEP_COLD void close() {
    if (!is_over() && has_posted_) warn_if_unconnected();
    stop();
  }

  /// Sends what is corked, takes in what has come, and looks at the clock.
  void serve() {
    if (is_over()) return;
    const bool is_up = link_.serve([&](frame_kind kind, body_reader& body) {
      heard_at_ = now();
      warned_after_ = 0;
      on_frame(kind, body);
    });
    if (!is_up && !is_over()) {
      fail(failure_record::of_rank(0, text(rank_died, last_seen_of_rank_0())), false);
    }
    if (!is_up || is_over()) return stop();
    if (link_.is_overfull()) {
      warn("this rank's calls are no longer checked, since rank 0 does not take them");
      has_left_ = true;
      return stop();
    }
    if (link_.is_welcomed()) return watch_rank_0();
    if (has_posted_ && now() > heard_at_ + rules_.warn_after) warn_if_unconnected();
  }

 private:
  /// Seconds from the failure to the end of a rank that is stuck. A mismatch leaves time for a
  /// check to throw. A lost rank makes most backends throw, after which the program may save.
  static constexpr double time_to_throw = 0.4;
  static constexpr double time_to_recover = 30;

  struct last_call {
    call_position position = {};
    call_digests digests = {};
    std::string call = {};
    std::string place = {};

    [[nodiscard]] posted_call posted(bool blocks) const noexcept {
      return {position, digests, blocks, call, place};
    }
  };

  struct group {
    bool has_rank_0;
    last_call mine;
  };

  void send(frame_kind kind, std::string_view body) {
    if (!is_over()) link_.send(kind, body);
  }

  LOCKSTEP_COLD void on_frame(frame_kind kind, body_reader& body) {
    if (kind == frame_kind::welcome) {
      if (!body.flag()) return;  // Some rank has yet to come.
      first_calls_->remove_name();
      link_.cork();
    } else if (kind == frame_kind::heartbeat) {
      last_of_rank_0_ = body.message();
    } else if (kind == frame_kind::status) {
      warn(body.bytes());
    } else if (kind == frame_kind::failure) {
      const bool is_stuck = body.flag();
      fail(read_failure(body, rules_.size), is_stuck);
    } else if (kind == frame_kind::departure) {
      is_over_ = true;
      if (!has_left_ && !body.at_end()) on_rank_0_left(body);
    }
  }

  LOCKSTEP_COLD void on_rank_0_left(body_reader& body) {
    reason_of_rank_0_ = left_early(body.bytes());
    while (!body.at_end()) {
      const posted_call last = posted_call::read(body);
      calls_of_rank_0_[last.position.channel] = {last.position, last.digests, text(last.call),
                                                 text(last.place)};
    }
    for (const group& each : groups_) check_without_server(each, false);
  }

  /// Rank 0 has left, and has sent its last call in each of its groups.
  LOCKSTEP_COLD void check_without_server(const group& among, bool is_new) {
    const last_call& mine = among.mine;
    const auto [channel, sequence] = mine.position;
    const last_call& theirs = calls_of_rank_0_[channel];
    if (!among.has_rank_0 || sequence < theirs.position.sequence) {
      if (!is_new || std::exchange(has_warned_of_no_server_, true)) return;
      return warn("calls are no longer checked, since rank 0, which compared them, has left");
    }
    const std::string own_line = text("\n  rank ", rank_, ": ", show_call(mine.call, mine.place));
    if (sequence > theirs.position.sequence) {
      return fail(failure_record::of_rank(
                      0, text(reason_of_rank_0_, "\n  rank 0", last_of_rank_0_,
                              "\n  it has not entered collective #", sequence, ":", own_line)),
                  true);
    }
    for (std::size_t part = 0; part < rules_.compared(); ++part) {
      const std::int64_t given = mine.digests[part];
      if (given == 0 || theirs.digests[part] == 0 || given == theirs.digests[part]) continue;
      fail(failure_record::of_mismatch(
               mine.position, text("the ranks disagree about collective #", sequence,
                                   "\n  rank 0: ", show_call(theirs.call, theirs.place), own_line,
                                   "\n  ", same_calls_remedy)),
           true);
    }
  }

  /// The server cannot say that its own process is stopped, or its machine lost.
  LOCKSTEP_COLD void watch_rank_0() {
    const double silent = now() - heard_at_;
    const double due = lesser(greater(2 * warned_after_, rules_.warn_after), rules_.timeout);
    if (silent < due || posted_at_ + rules_.warn_after < heard_at_ || has_left_) return;
    warned_after_ = due;
    const std::string message =
        text("rank 0 has been silent for ", due, " s, so its process is stopped or its machine is ",
             "lost", last_seen_of_rank_0(), due < rules_.timeout ? only_a_warning : timeout_remedy);
    due < rules_.timeout ? warn(message)
                         : fail(failure_record::of_timeout({0}, due, message), true);
  }

  [[nodiscard]] LOCKSTEP_COLD std::string last_seen_of_rank_0() const {
    const std::string newest = first_calls_->last_of_rank_0();
    const std::string_view call = std::string_view(newest).substr(newest.find(' ') + 1);
    const bool is_known = last_of_rank_0_.find(call) != std::string::npos;
    if (is_known && last_of_rank_0_.empty()) return "";
    return is_known ? text("\n  rank 0", last_of_rank_0_)
                    : text("\n  rank 0 last entered collective ", newest);
  }

  LOCKSTEP_COLD void fail(const failure_record& cause, bool is_stuck) {
    if (failure_) return;
    failure_ = cause;
    const bool blames_one = cause.kind == failure_record::cause::rank_failed;
    if (is_stuck) end_at_ = now() + (blames_one ? time_to_recover : time_to_throw);
    // A rank that has the same reason to abort knows it, but not who was waited for.
    const std::string_view said = cause.message.view();
    if (blames_one && said.starts_with(text(own_reason_, "\n")) &&
        said.find("\n  it was waiting") == std::string_view::npos) {
      return;
    }
    try {
      throw_failure(checker_call, cause, rules_.size);
    } catch (const error& worded) {
      print_(worded.what());
    }
  }

  LOCKSTEP_COLD void warn_if_unconnected() {
    if (link_.is_welcomed() || std::exchange(has_warned_of_no_server_, true)) return;
    const check_address& address = link_.address();
    warn(text("the calls of rank ", rank_, " are not checked, since ",
              link_.has_address()
                  ? text("it cannot reach rank 0 at port ", address.port, " of ",
                         quoted(address.host), "; behind a firewall, set LOCKSTEP_CHECK_PORT there")
                  : "it has no address of rank 0; turn the check on for every rank"));
  }

  LOCKSTEP_COLD void warn(std::string_view message) const {
    print_(error_from_lines<error>(checker_call, message).what());
  }

  LOCKSTEP_COLD void stop() {
    is_over_ = true;
    link_.close();
    if (first_calls_) first_calls_->remove_name();
  }

  int rank_;
  check_rules rules_;
  sink print_;
  check_link link_;
  body_writer body_;
  std::optional<first_calls> first_calls_;
  std::vector<group> groups_;
  std::optional<failure_record> failure_;
  id_map<last_call> calls_of_rank_0_;  // By channel, once it has left.
  std::string last_of_rank_0_;
  std::string reason_of_rank_0_;
  std::string own_reason_;
  double posted_at_ = 0;
  double heard_at_ = now();
  double warned_after_ = 0;
  double end_at_ = infinity;
  bool has_posted_ = false;  // Before it was welcomed.
  bool has_left_ = false;
  bool is_over_ = false;
  bool has_warned_of_no_server_ = false;
};
using check_client = basic_check_client<>;

}  // namespace lockstep::detail
