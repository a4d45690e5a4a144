// A rank's end of the control link, once the job has begun. It only carries words; what they mean,
// and how long to wait for them, is for the communicator.
#pragma once

#include <unistd.h>

#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/tcp_bootstrap.hpp"

namespace lockstep::detail {

/// What has been heard of a round that this rank has posted to.
struct round_news {
  round_part posts = {};  ///< Without members, if nothing yet.
  bool is_complete = false;
  std::vector<int> stopped = {};  ///< Ranks that speak for a machine, and have ceased to.
};

/// Its owner must keep threads apart, except in `await_traffic`.
LOCKSTEP_LAZY
class relay_client {
 public:
  relay_client(place_on_link place, int rank, int size)
      : place_(std::move(place)), rank_(rank), size_(size) {
    take_frames();  // They may have come right behind the welcome.
  }
  relay_client(const relay_client&) = delete;
  relay_client& operator=(const relay_client&) = delete;

  /// A rank that runs a relay or the master then waits, as `set_patience` allows.
  ~relay_client() {
    if (::getpid() != owner_) return;  // A forked helper's copy does not speak for the rank.
    try {
      relay_line().send(frame_kind::departure, departure{manner::finished, {rank_}}.written());
      while (is_sending() && now() < relay_line().wrote_at() + 1) {
        await_traffic(true, longest_nap);
        listen();
      }
    } catch (...) {  // Out of memory. The others will take it for a death.
      ::shutdown(relay_line().socket().get(), SHUT_RDWR);
    }
  }

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  [[nodiscard]] int machines() const noexcept { return place_.machines; }
  [[nodiscard]] int speaker() const noexcept { return place_.speaker; }
  [[nodiscard]] const std::vector<int>& neighbours() const noexcept { return place_.neighbours; }
  [[nodiscard]] bool is_sending() const noexcept { return place_.to_relay->has_unsent(); }
  [[nodiscard]] bool has_ended() const noexcept { return has_ended_; }
  /// When the relay last sent anything.
  [[nodiscard]] double heard_at() const noexcept { return place_.to_relay->heard_at(); }

  /// The first failure that this rank has heard of or reported.
  [[nodiscard]] const std::optional<link_failure>& failure() const noexcept { return failure_; }

  /// In the order of their coming. Those from a group are kept only while this rank is in it.
  [[nodiscard]] const std::vector<departure>& departures() const noexcept { return departures_; }

  /// How long this rank's end waits for the ranks whose link it carries.
  void set_patience(double seconds) noexcept {
    if (place_.relay_thread) place_.relay_thread->set_patience(seconds);
    if (place_.master_thread) place_.master_thread->set_patience(seconds);
  }

  void enter_group(std::int64_t group) { groups_.push_back(group); }

  void leave_group(std::int64_t group) {
    std::erase(groups_, group);
    std::erase_if(departures_, [&](const departure& news) { return !concerns_us(news); });
    relay_line().send(frame_kind::departure,
                      departure{manner::left_group, {rank_}, "", group}.written());
  }

  /// Takes part in a round of `members` ranks, of which `members_here` are on this machine.
  void post(const round_key& key, int members, int members_here, std::string_view call,
            std::string_view payload) {
    round_part mine{key, members};
    mine.calls.add(call, {rank_});
    if (!payload.empty()) mine.payloads.add(payload, {rank_});
    rounds_[key];
    relay_line().send(frame_kind::post, mine.written(body_writer().add(members_here)));
  }

  /// The news since it was last taken, if there is any.
  std::optional<round_news> take_news(const round_key& key) {
    const auto round = rounds_.find(key);
    if (round == rounds_.end() || round->second.posts.members == 0) return std::nullopt;
    round_news news = std::exchange(round->second, {});
    if (news.is_complete) rounds_.erase(round);
    return news;
  }

  /// If it is sent before this rank's post, it arrives before that round's result.
  void send_letter(int receiver, const round_key& key, std::string_view contents) {
    body_writer letter;
    key.write(letter.add(receiver).add(rank_));
    relay_line().send(frame_kind::letter, letter.add(contents));
  }

  /// By sender.
  std::map<int, std::string> take_letters(const round_key& key) {
    auto letters = letters_.extract(key);
    return letters.empty() ? std::map<int, std::string>() : std::move(letters.mapped());
  }

  /// Shows all ranks what holds this one up. An empty note withdraws the last.
  void post_note(std::string_view contents) {
    relay_line().send(frame_kind::note, body_writer().add(rank_).add(contents));
  }

  /// By rank.
  [[nodiscard]] const std::map<int, std::string>& notes() const noexcept { return notes_; }

  /// Fails the job, unless it has failed already.
  void report(const link_failure& failure) {
    if (failure_) return;
    failure_ = failure;
    relay_line().send(frame_kind::failure, failure.written());
  }

  /// Sleeps until `listen` has something to do, or `seconds` have passed.
  void await_traffic(bool sending, double seconds) const noexcept {
    const line& relay = *place_.to_relay;
    pollfd watched{relay.socket().get(), static_cast<short>(sending ? POLLIN | POLLOUT : POLLIN),
                   0};
    if (::poll(&watched, 1, static_cast<int>(std::ceil(seconds * 1000))) == 0)
      relay.check_process();
  }

  /// Sends what is waiting and takes in what has come, without blocking.
  void listen() {
    relay_line().flush();
    for (auto got = line::reading::some; got == line::reading::some && !has_ended_;) {
      got = relay_line().read();
      if (got == line::reading::some) take_frames();
      if (got != line::reading::end) continue;
      record({manner::ended_link,
              {speaker()},
              text(rank_died, ", and it carried this machine's control link")});
    }
  }

 private:
  using manner = departure::manner;

  line& relay_line() noexcept { return *place_.to_relay; }

  [[nodiscard]] bool concerns_us(const departure& news) const noexcept {
    return news.how != manner::left_group ||
           std::find(groups_.begin(), groups_.end(), news.group) != groups_.end();
  }

  void record(departure news) {
    if (has_ended_ || !concerns_us(news)) return;
    has_ended_ = news.how == manner::ended_link;
    departures_.push_back(std::move(news));
  }

  void take_frames() {
    try {
      while (const std::optional<frame> next = relay_line().next()) {
        body_reader body(next->body);
        take(next->kind, body);
      }
    } catch (const bad_frame& guilt) {
      record({manner::ended_link, {speaker()}, text("its control link ", guilt.what())});
    }
  }

  void take(frame_kind kind, body_reader& body) {
    if (kind == frame_kind::result || kind == frame_kind::partial) {
      round_news news{.is_complete = kind == frame_kind::result};
      if (!news.is_complete) news.stopped = body.ranks(size_);
      news.posts = round_part::read(body, size_);
      const auto round = rounds_.find(news.posts.key);
      if (round != rounds_.end()) round->second = std::move(news);
    } else if (kind == frame_kind::letter) {
      body.between(rank_, rank_);
      const int sender = body.between(0, size_ - 1);
      const round_key key = round_key::read(body);
      letters_[key][sender] = body.bytes();
    } else if (kind == frame_kind::note) {
      const int author = body.between(0, size_ - 1);
      if ((notes_[author] = body.bytes()).empty()) notes_.erase(author);
    } else if (kind == frame_kind::departure) {
      while (!body.at_end()) record(departure::read(body, size_));
    } else if (kind == frame_kind::failure) {
      if (!failure_) failure_ = link_failure::read(body, size_);
    } else if (kind != frame_kind::heartbeat && kind != frame_kind::absentees) {
      reject_frame("a frame out of turn");
    }
  }

  place_on_link place_;
  int rank_;
  int size_;
  std::vector<std::int64_t> groups_ = {0};
  std::map<round_key, round_news> rounds_;
  std::map<round_key, std::map<int, std::string>> letters_;
  std::map<int, std::string> notes_;
  std::vector<departure> departures_;
  std::optional<link_failure> failure_;
  bool has_ended_ = false;
  pid_t owner_ = ::getpid();
};

}  // namespace lockstep::detail
