// The transport between machines. Signatures, failures and host operands all go by the TCP control
// link, and so through rank 0: right for counts and statistics, and slow for gradients.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/checks/waiter.hpp"
#include "lockstep/comm/detail/transport/round_transport.hpp"
#include "lockstep/comm/detail/transport/tcp/failure_channel.hpp"
#include "lockstep/launch/detail/parsing.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_tcp_rounds final : public round_transport {
 public:
  /// `members` are the group's ranks in the job.
  LOCKSTEP_COLD basic_tcp_rounds(const std::shared_ptr<tcp_failure_channel>& link,
                                 const std::vector<int>& members, int rank, std::int64_t group)
      : round_transport(rank, static_cast<int>(members.size()),
                        capacities_for(std::ssize(members))),
        link_(link),
        members_(members),
        group_ranks_(to_size(link->size()), not_a_member),
        group_(group),
        payloads_in_(members.size()) {
    for (int peer = 0; peer < size(); ++peer) {
      group_ranks_[to_size(in_job(peer))] = peer;
      members_here_ += link_->is_local(in_job(peer)) ? 1 : 0;
    }
    link_->with_client([&](relay_client& client) { client.enter_group(group_); });
  }
  basic_tcp_rounds(const basic_tcp_rounds&) = delete;
  basic_tcp_rounds& operator=(const basic_tcp_rounds&) = delete;
  LOCKSTEP_COLD ~basic_tcp_rounds() override { link_->leave_group(group_); }

  /// The control and host planes of a group, and its `split`.
  LOCKSTEP_COLD static transport make(const std::shared_ptr<tcp_failure_channel>& link,
                                      const std::vector<int>& members, int rank,
                                      std::int64_t group) {
    const auto rounds = std::make_shared<basic_tcp_rounds>(link, members, rank, group);
    const auto split = [link](const collective_call& coll, const subgroup& part) {
      transport made = make(link, part.job_members, part.rank, part.channel);
      coll.exchange();  // A rank would miss a departure from the new group before it has entered.
      return made;
    };
    return {rank, rounds->size(), link, rounds, rounds, {}, split};
  }

  void announce(const signature& mine, int partner) override {
    partner_ = partner;
    digest_ = mine.whole_digest;
    key_ = {mine.position.channel, ++round_counts_[mine.position.channel]};
    update_.posts.clear();
    update_.stopped.clear();
    status_ = {};
    const bool pair = partner != everyone;
    const int here = !pair ? members_here_ : link_->is_local(in_job(partner)) ? 2 : 1;
    link_->with_client([&](relay_client& client) {
      for (const auto [peer, bytes] : messages_out_) {
        client.send_message(in_job(static_cast<int>(peer)), key_, bytes);
      }
      client.post(key_, pair ? 2 : size(), here, bytes_of_record(mine), payload_out_);
    });
    messages_out_.clear();
    payload_out_.clear();
    updated_at_ = announced_at_ = now();
    // The caller polls once before it takes its slow path, and most rounds end within this time.
    static_cast<void>(await(0.001));
  }

  [[gnu::noinline]] round_status await(double seconds) override {
    if (status_.complete) return status_;
    link_->await(now() + seconds, [&](relay_client& client) {
      return take_update(client) || client.failure() != nullptr;
    });
    return status_;
  }

  void read_plans(std::span<plan_order> plans) override {
    for (const auto& [bytes, ranks] : update_.posts.signatures) {
      signature call;
      if (!read_record(bytes, call)) continue;
      for (const int each : ranks) {
        if (in_group(each) != not_a_member) plans[to_size(in_group(each))] = call.plan;
      }
    }
  }

  [[nodiscard]] LOCKSTEP_COLD std::vector<missing_rank> absent() override {
    // The master says who has posted only once a round has been open for some hundredths of a
    // second.
    if (update_.posts.members == 0) await(announced_at_ + 0.25 - now());
    std::vector<missing_rank> missing;
    link_->with_client([&](relay_client& client) { find_missing(client, missing); });
    if (!missing.empty()) status_.straggler = missing.back().rank;
    return missing;
  }

  [[nodiscard]] LOCKSTEP_COLD std::optional<signature> last_call(int peer) override {
    for (const values_by_rank* const known : {&update_.posts.signatures, &earlier_signatures_}) {
      for (const auto& [bytes, ranks] : *known) {
        if (!std::binary_search(ranks.begin(), ranks.end(), in_job(peer))) continue;
        signature call;
        if (!read_record(bytes, call)) return std::nullopt;
        return call;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] int silent_relay() const noexcept override { return silent_relay_; }

 protected:
  std::byte* buffer_to(send_pattern kind, int peer, std::int64_t bytes) override {
    std::string& buffer = kind == send_pattern::each ? messages_out_[peer] : payload_out_;
    buffer.reserve(32);  // On the heap, where it is aligned.
    buffer.resize(to_size(bytes));
    return reinterpret_cast<std::byte*>(buffer.data());
  }

  const std::byte* buffer_from(send_pattern kind, int peer, std::int64_t bytes) override {
    const std::string_view sent =
        kind == send_pattern::each ? messages_in_[in_job(peer)] : payloads_in_[to_size(peer)];
    if (std::ssize(sent) != bytes) refuse_size(peer, sent.size(), bytes);
    return reinterpret_cast<const std::byte*>(sent.data());
  }

 private:
  static constexpr int not_a_member = -1;

  /// A whole round, with a different signature from each rank, must fit in one frame.
  static capacities capacities_for(std::int64_t ranks) noexcept {
    constexpr std::int64_t most = std::int64_t{256} << 10;
    constexpr auto all_payloads = static_cast<std::int64_t>(longest_frame / 4);
    static_assert(most_ranks * (sizeof(signature) + 32) <= 3 * all_payloads);
    const std::int64_t to_all = std::min(most, all_payloads / ranks / 64 * 64);
    return {to_all, std::max<std::int64_t>(64, to_all / ranks / 64 * 64), most};
  }

  [[nodiscard]] int in_job(int peer) const noexcept { return members_[to_size(peer)]; }
  [[nodiscard]] int in_group(int job_rank) const noexcept {
    return group_ranks_[to_size(job_rank)];
  }

  [[noreturn]] LOCKSTEP_COLD void refuse_size(int peer, std::size_t sent, std::int64_t due) const {
    throw explain_failure({"the control link", nowhere}, in_job(peer),
                          text("it sent ", sent, " bytes where ", due, " were due"));
  }

  [[gnu::noinline]] bool take_update(relay_client& client) {
    if (!client.take_update(key_, update_)) return false;
    status_.complete = update_.is_complete;
    if (!status_.complete) updated_at_ = now();
    for (const auto& [bytes, ranks] : update_.posts.signatures) {
      signature call;
      status_.mismatch =
          status_.mismatch || !read_record(bytes, call) || call.whole_digest != digest_;
    }
    if (!status_.complete) return true;
    client.take_messages(key_, messages_in_);
    // A round of two leaves the other entries alone, so that its cost does not grow with the group.
    if (partner_ == everyone) {
      earlier_signatures_.clear();
      earlier_signatures_.merge(update_.posts.signatures, link_->size());
      for (std::string_view& payload : payloads_in_) payload = {};
    } else {
      payloads_in_[to_size(partner_)] = {};
    }
    for (const auto& [payload, ranks] : update_.posts.payloads) {
      for (const int each : ranks) {
        if (in_group(each) != not_a_member) payloads_in_[to_size(in_group(each))] = payload;
      }
    }
    return true;
  }

  /// Whether the round in progress involves `peer`, which is not this rank.
  [[nodiscard]] bool is_counterpart(int peer) const noexcept {
    return peer != not_a_member && peer != rank() && (partner_ == everyone || peer == partner_);
  }

  LOCKSTEP_COLD void find_missing(relay_client& client, std::vector<missing_rank>& missing) {
    // A result comes before the departures that follow it, so both are read under one lock.
    take_update(client);
    if (status_.complete) return;
    struct peer_state {
      bool is_awaited;
      liveness state;
    };
    std::vector<peer_state> peers(members_.size());
    const auto state_of = [&](int peer) -> peer_state& { return peers[to_size(peer)]; };

    // The master and the relay each speak of an open round once a second. If the master has not,
    // the suspect is the rank that runs one of them.
    constexpr double longest_gap = 2;
    const bool is_stale = now() > updated_at_ + longest_gap;
    const bool relay_answers = client.received_at() > std::max(announced_at_, now() - longest_gap);
    const int carrier = relay_answers ? 0 : client.relay_rank();
    const int suspect = in_group(carrier);
    const bool has_no_news = (is_stale || update_.posts.members == 0) && suspect != rank();
    const bool blames_link = has_no_news && suspect != not_a_member;
    silent_relay_ = has_no_news && !blames_link ? carrier : -1;
    for (int peer = 0; peer < size(); ++peer) {
      state_of(peer) = {blames_link ? peer == suspect : is_counterpart(peer), liveness::alive};
    }
    for (const auto& [bytes, ranks] : update_.posts.signatures) {
      for (const int each : ranks) {
        if (in_group(each) != not_a_member) state_of(in_group(each)).is_awaited = false;
      }
    }
    if (blames_link && is_stale) state_of(suspect) = {true, liveness::stopped};
    for (const int each : update_.stopped) {
      if (in_group(each) != not_a_member) state_of(in_group(each)).state = liveness::stopped;
    }
    if (const missing_rank gone = first_departed(client); gone.rank != not_a_member) {
      state_of(gone.rank) = {true, gone.state};
    }
    for (int peer = 0; peer < size(); ++peer) {
      if (state_of(peer).is_awaited) missing.push_back({peer, state_of(peer).state});
    }
  }

  /// The first counterpart to have left or died, if any. A lost link fails the job here instead,
  /// with its reason.
  LOCKSTEP_COLD missing_rank first_departed(relay_client& client) const {
    using cause = departure::cause;
    for (const auto [id, gone] : client.departures()) {
      if (gone.kind == cause::left_group && gone.group != group_) continue;
      for (const int each : gone.ranks) {
        if (gone.kind != cause::link_closed && !is_counterpart(in_group(each))) continue;
        if (gone.kind != cause::link_closed && gone.kind != cause::disconnected) {
          return {in_group(each), gone.kind == cause::died ? liveness::dead : liveness::left};
        }
        client.report_loss(gone);
        return {not_a_member};
      }
    }
    return {not_a_member};
  }

  std::shared_ptr<tcp_failure_channel> link_;
  std::vector<int> members_;
  std::vector<int> group_ranks_;  // By rank in the job.
  std::int64_t group_;
  int members_here_ = 0;
  id_map<std::int64_t> round_counts_;  // By channel.
  values_by_rank earlier_signatures_;  // Of the last complete round of the whole group.
  // For the next round.
  std::string payload_out_;
  id_map<std::string> messages_out_;  // By rank in the group.
  // The round in progress.
  round_key key_;
  int partner_ = everyone;
  std::int64_t digest_ = 0;
  double announced_at_ = 0;
  double updated_at_ = 0;
  int silent_relay_ = -1;
  round_status status_;
  round_update update_;
  std::vector<std::string_view> payloads_in_;  // By rank in the group. They point into `update_`.
  id_map<std::string> messages_in_;            // By rank in the job.
};
using tcp_rounds = basic_tcp_rounds<>;

LOCKSTEP_LAZY
LOCKSTEP_COLD transport tcp_transport(const std::shared_ptr<tcp_failure_channel>& link) {
  transport made = tcp_rounds::make(link, all_ranks(link->size()), link->rank(), world_channel);
  made.name = text("the control link between ", link->machines(), " machines");
  return made;
}

}  // namespace lockstep::detail
