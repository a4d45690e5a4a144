// The transport between machines. Signatures, failures and host operands all go by the control
// link, and so through rank 0: right for counts and statistics, and slow for gradients.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/transport/round_transport.hpp"
#include "lockstep/comm/detail/transport/tcp/failure_channel.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class tcp_rounds final : public round_transport {
 public:
  /// `members` are the group's ranks in the job.
  tcp_rounds(std::shared_ptr<tcp_failure_channel<>> link, std::vector<int> members, int rank,
             std::int64_t group)
      : round_transport(rank, static_cast<int>(members.size()),
                        capacities_for(std::ssize(members))),
        link_(std::move(link)),
        members_(std::move(members)),
        group_(group),
        members_here_(static_cast<int>(std::count_if(
            members_.begin(), members_.end(), [&](int each) { return link_->is_here(each); }))) {
    for (int peer = 0; peer < size(); ++peer) numbers_.emplace_back(in_job(peer), peer);
    std::sort(numbers_.begin(), numbers_.end());
    link_->use([&](relay_client<>& end) { end.enter_group(group_); });
  }
  tcp_rounds(const tcp_rounds&) = delete;
  tcp_rounds& operator=(const tcp_rounds&) = delete;
  ~tcp_rounds() override { link_->leave_group(group_); }

  /// The control and host planes of a group, with what splits it.
  static transport make(const std::shared_ptr<tcp_failure_channel<>>& link,
                        std::vector<int> members, int rank, std::int64_t group) {
    const auto rounds = std::make_shared<tcp_rounds>(link, std::move(members), rank, group);
    const auto split = [link](const collective_call& coll, const subgroup& part) {
      transport made = make(link, part.job_members, part.rank, part.channel);
      coll.exchange();  // Nobody may leave the new group before all are in it, and would hear.
      return made;
    };
    return {rank, rounds->size(), link, rounds, rounds, {}, split};
  }

  void announce(const signature& mine, int partner) override {
    partner_ = partner;
    digest_ = mine.whole_digest;
    key_ = {mine.position.channel, ++rounds_[mine.position.channel]};
    news_ = {};
    seen_ = {};
    const bool pair = partner != everyone;
    const int here = !pair ? members_here_ : link_->is_here(in_job(partner)) ? 2 : 1;
    link_->use([&](relay_client<>& end) {
      for (const auto& [peer, bytes] : letters_out_) end.send_letter(in_job(peer), key_, bytes);
      end.post(key_, pair ? 2 : size(), here, bytes_of_record(mine), payload_);
    });
    letters_out_.clear();
    payload_.clear();
    announced_at_ = now();
    // The session looks once before it starts to watch, and most rounds end within a nap.
    static_cast<void>(await(0.001));
  }

  round_status await(double seconds) override {
    if (seen_.complete) return seen_;
    link_->await(now() + seconds,
                 [&](relay_client<>& end) { return take_news(end) || end.failure().has_value(); });
    return seen_;
  }

  [[nodiscard]] std::vector<missing_rank> absent() override {
    // The master says who has come only when a round has been open for some hundredths of a second.
    if (news_.posts.members == 0) await(announced_at_ + 0.25 - now());
    std::vector<missing_rank> missing;
    std::vector<presence> states(members_.size(), presence::alive);
    std::vector<bool> is_awaited(members_.size(), partner_ == everyone);
    link_->use([&](relay_client<>& end) {
      // A result comes before the departures that follow it, so both are read in one look.
      take_news(end);
      if (seen_.complete) return;
      if (partner_ != everyone) is_awaited[to_size(partner_)] = true;
      for (const auto& [call, ranks] : news_.posts.calls) {
        for (const int peer : in_group(ranks)) is_awaited[to_size(peer)] = false;
      }
      is_awaited[to_size(rank())] = false;
      for (const int peer : in_group(news_.stopped)) states[to_size(peer)] = presence::stopped;
      if (news_.posts.members == 0) suspect_carrier(end, is_awaited, states);
      note_departures(end, is_awaited, states);
    });
    for (int peer = 0; peer < size() && !seen_.complete; ++peer) {
      if (is_awaited[to_size(peer)]) missing.push_back({peer, states[to_size(peer)]});
    }
    if (!missing.empty()) seen_.straggler = missing.back().rank;
    return missing;
  }

  [[nodiscard]] std::optional<signature> last_call(int peer) override {
    for (const values_by_rank* const said : {&news_.posts.calls, &earlier_calls_}) {
      for (const auto& [call, ranks] : *said) {
        if (std::binary_search(ranks.begin(), ranks.end(), in_job(peer)))
          return record_from<signature>(call);
      }
    }
    return std::nullopt;
  }

 private:
  using manner = departure::manner;

  /// A whole round, with a different signature from each rank, must fit in one frame.
  static capacities capacities_for(std::int64_t ranks) noexcept {
    constexpr std::int64_t most = std::int64_t{256} << 10;
    constexpr auto room = static_cast<std::int64_t>(longest_frame / 4);
    static_assert(most_ranks * (sizeof(signature) + 32) <= 3 * room);
    const std::int64_t to_all = std::min(most, room / ranks / 64 * 64);
    return {to_all, std::max<std::int64_t>(64, to_all / ranks / 64 * 64), most};
  }

  [[nodiscard]] int in_job(int peer) const noexcept { return members_[to_size(peer)]; }

  /// Those of the job's `ranks` that are members, as the group numbers them.
  [[nodiscard]] std::vector<int> in_group(const std::vector<int>& ranks) const {
    if (group_ == world_channel) return ranks;
    std::vector<int> peers;
    for (const int each : ranks) {
      const auto found = std::lower_bound(numbers_.begin(), numbers_.end(), std::pair{each, 0});
      if (found != numbers_.end() && found->first == each) peers.push_back(found->second);
    }
    return peers;
  }

  bool take_news(relay_client<>& end) {
    std::optional<round_news> news = end.take_news(key_);
    if (!news) return false;
    news_ = std::move(*news);
    if (news_.is_complete) letters_in_ = end.take_letters(key_);
    seen_.complete = news_.is_complete;
    for (const auto& [bytes, ranks] : news_.posts.calls) {
      const std::optional<signature> call = record_from<signature>(bytes);
      seen_.mismatch = seen_.mismatch || !call || call->whole_digest != digest_;
    }
    if (seen_.complete && partner_ == everyone) earlier_calls_ = news_.posts.calls;
    payloads_in_.clear();
    return true;
  }

  /// Nothing has come of the round at all, so the fault is with a rank that carries it.
  void suspect_carrier(const relay_client<>& end, std::vector<bool>& is_awaited,
                       std::vector<presence>& states) const {
    const int backend = end.heard_at() > announced_at_ ? 0 : end.speaker();
    for (const int peer : in_group({backend})) {
      if (peer == rank()) return;
      is_awaited.assign(is_awaited.size(), false);
      is_awaited[to_size(peer)] = true;
      if (now() > announced_at_ + 2) states[to_size(peer)] = presence::stopped;
    }
  }

  /// Marks the first awaited rank to have gone. A lost link is reported here, with its reason.
  void note_departures(relay_client<>& end, std::vector<bool>& is_awaited,
                       std::vector<presence>& states) const {
    for (const departure& news : end.departures()) {
      if (news.how == manner::ended_link) return end.report({news.ranks.front(), news.reason});
      if (news.how == manner::left_group && news.group != group_) continue;
      for (const int peer : in_group(news.ranks)) {
        if (peer == rank() || (partner_ != everyone && peer != partner_)) continue;
        if (news.how == manner::cut_off) return end.report({news.backend, news.reason});
        is_awaited[to_size(peer)] = true;
        states[to_size(peer)] = news.how == manner::died ? presence::dead : presence::left;
        return;
      }
    }
  }

 protected:
  std::byte* outbox(audience kind, int peer, std::int64_t bytes) override {
    std::string& room = kind == audience::each ? letters_out_[peer] : payload_;
    room.reserve(32);  // On the heap, where it is aligned.
    room.resize(to_size(bytes));
    return reinterpret_cast<std::byte*>(room.data());
  }

  const std::byte* inbox(audience kind, int peer, std::int64_t bytes) override {
    if (kind != audience::each && payloads_in_.empty()) {
      payloads_in_.resize(members_.size());
      for (const auto& [payload, ranks] : news_.posts.payloads) {
        for (const int each : in_group(ranks)) payloads_in_[to_size(each)] = payload;
      }
    }
    const std::string_view sent =
        kind == audience::each ? letters_in_[in_job(peer)] : payloads_in_[to_size(peer)];
    if (std::ssize(sent) != bytes) {
      throw explain_failure({"the control link", nowhere}, in_job(peer),
                            text("it sent ", sent.size(), " bytes where ", bytes, " were due"));
    }
    return reinterpret_cast<const std::byte*>(sent.data());
  }

 private:
  std::shared_ptr<tcp_failure_channel<>> link_;
  std::vector<int> members_;
  std::vector<std::pair<int, int>> numbers_;  // In the job and in the group, ascending.
  std::int64_t group_;
  int members_here_;
  std::map<std::int64_t, std::int64_t> rounds_;  // By channel.
  values_by_rank earlier_calls_;
  // For the next round.
  std::string payload_;
  std::map<int, std::string> letters_out_;
  // The round in progress.
  round_key key_;
  int partner_ = everyone;
  std::int64_t digest_ = 0;
  double announced_at_ = 0;
  round_status seen_;
  round_news news_;
  std::vector<std::string_view> payloads_in_;
  std::map<int, std::string> letters_in_;
};

LOCKSTEP_LAZY
transport tcp_transport(const std::shared_ptr<tcp_failure_channel<>>& link) {
  std::vector<int> everybody(to_size(link->size()));
  std::iota(everybody.begin(), everybody.end(), 0);
  transport made = tcp_rounds<>::make(link, std::move(everybody), link->rank(), world_channel);
  made.name = text("the control link between ", link->machines(), " machines");
  return made;
}

}  // namespace lockstep::detail
