// The definitions of train/worker_pool.hpp.
#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/train/detail/rollout_workers/pool/group.hpp"
#include "lockstep/train/worker_pool.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_pool_state final : public pool_interface {
 public:
  basic_pool_state(const collective_call& coll, std::shared_ptr<update_kernels> kernels,
                   communicator& comm, const std::vector<listed_tensor>& own,
                   list_refresher refresh, const worker_pool_options& options,
                   std::int64_t bucket_bytes)
      : kernels_(std::move(kernels)),
        comm_(comm),
        refresh_(std::move(refresh)),
        keeps_bases_(options.deltas),
        sources_(coll, own, options.scales),
        bucket_bytes_(sources_.bytes_up_to(bucket_bytes)),
        gatherer_(sources_, *kernels_, bucket_bytes_) {
    const double timeout =
        require_between(coll.call(), "timeout", options.timeout, 1e-3, infinity, timeouts::seconds);
    if (coll.rank() == 0) {
      delivery_ = std::make_unique<bucket_delivery>(
          coll.call(), config_for(coll.call(), options.address, timeout), sources_, *kernels_,
          bucket_bytes_, timeout, options.while_waiting);
    }
    coll.exchange();  // The others learn here if rank 0 cannot listen.
  }

  ~basic_pool_state() override {
    // A forked child has none of the threads, and its lock may be held.
    if (process_.is_inherited()) static_cast<void>(delivery_.release());  // NOLINT(*-return-value)
    if (comm_.has_failed()) fail("the trainers' job has failed; see its output");
    if (std::uncaught_exceptions() > exceptions_)
      fail("the trainers' rank 0 threw; see its output");
  }

  publish_result publish(const call_info& call, const publish_args& args) override {
    return run_collective(call, comm_, [&](const collective_call& coll) {
      const std::int64_t version = require_at_least(call, "version", args.version, 0);
      if (version < last_version_) {
        call.refuse("version", text(version), text("give ", *last_version_, ", the last, or more"));
      }
      coll.begin(call_terms{.label = args.label, .settings = {setting{"version", version}}});
      refresh_();
      if (version == last_version_) require_unchanged(coll, version);
      if (version != last_version_) last_sent_.reset();
      last_version_ = version;
      try {
        return share_result(coll, update(coll, version));
      } catch (...) {
        if (delivery_) {
          delivery_->abandon(text("the trainers gave up version ", version, ": ",
                                  reason_of(std::current_exception())));
        }
        throw;
      }
    });
  }

  bool send(const call_info& call, std::int64_t worker,
            std::span<const std::byte> message) override {
    worker_server& server = server_for(call);
    const body_writer body = write_message(call, last_version_.value_or(0), message);
    const auto held = server.lock();
    const joined_worker* const found = server.find(worker);
    if (found == nullptr || !found->held) return false;
    server.tell(*found, body);
    return true;
  }

  std::optional<rollout_event> receive(const call_info& call,
                                       const receive_event_args& args) override {
    worker_server& server = server_for(call);
    for (const double deadline = deadline_of(call, args);; delivery_->poll_user()) {
      if (comm_.has_failed()) run_collective(call, comm_, [](auto& coll) { coll.begin({}); });
      auto held = server.lock();
      if (server.wait(held, deadline, [&] { return !server.events.empty(); }) || now() >= deadline)
        return take_first(server.events);
    }
  }

  std::vector<worker_status> workers(const call_info& call) override {
    worker_server& server = server_for(call);
    const auto held = server.lock();
    std::vector<worker_status> all;
    for (const worker_pointer& each : server.workers()) {
      all.push_back({each->id, each->live, each->held == each->live ? std::nullopt : each->held,
                     each->uses_nccl       ? "NCCL"
                     : each->shares_memory ? "shared memory"
                                           : "TCP"});
    }
    return all;
  }

  bool drop(const call_info& call, std::int64_t worker, std::string_view reason) override {
    worker_server& server = server_for(call);
    const auto held = server.lock();
    joined_worker* const found = server.find(worker);
    if (found != nullptr) server.lose(*found, text("the trainers dropped it: ", reason));
    return found != nullptr;
  }

  void fail(std::string_view reason) override {
    if (!delivery_ || process_.is_inherited()) return;
    const auto held = delivery_->server().lock();
    std::string& failure = delivery_->server().failure;
    if (failure.empty()) failure = shortened(reason, 4000);
  }

  [[nodiscard]] const update_kernels& kernels() const noexcept override { return *kernels_; }

  void use_nccl(const nccl_support& nccl) override {
    if (delivery_) delivery_->nccl = nccl;
  }

 private:
  /// Parts that cover the weights, and their digests, by which a version is known again.
  struct sent_version {
    worker_group group;
    std::vector<std::uint64_t> digests;
  };

  [[nodiscard]] worker_server& server_for(const call_info& call) const {
    if (!delivery_)
      call.refuse("this rank", text(comm_.rank()), "only rank 0 talks to the workers");
    delivery_->server().require_own_process(call);
    return delivery_->server();
  }

  /// One pass over the weights, unless rank 0 has no `updates`, and no digests of `wholes` to take.
  void make_buckets(const collective_call& coll, std::span<group_update> updates,
                    sent_version* wholes = nullptr) {
    if (coll.share(updates.size() + (wholes == nullptr ? 0 : 1))[0] == 0) return;
    gatherer_.run(coll, [&](std::span<const source_chunk> chunks) {
      for (group_update& each : updates)
        each.add(coll.call(), sources_, *kernels_, *delivery_, bucket_bytes_, chunks);
      if (wholes != nullptr)
        add_digests(coll.call(), *kernels_, wholes->group.parts, chunks, wholes->digests);
    });
  }

  void require_unchanged(const collective_call& coll, std::int64_t version) {
    if (!last_sent_) return make_buckets(coll, {});
    group_update again(last_sent_->group, false);
    make_buckets(coll, {&again, 1});
    for (std::size_t at = 0; at < again.digests.size(); ++at) {
      if (again.digests[at] == last_sent_->digests[at]) continue;
      const std::string& name = sources_.tensors[again.group->parts[at].tensor].name;
      coll.call().refuse("version", text(version),
                         text(name_in_list("weights", name),
                              " has changed since that was published, so give a later one"));
    }
  }

  /// Sorts the workers that lack `version` into groups, and forgets the groups that have none left.
  std::vector<group_update> plan_updates(worker_span workers, std::int64_t version) {
    groups_.remove_if([&](const worker_group& group) {
      return std::none_of(workers.begin(), workers.end(),
                          [&](const worker_pointer& each) { return each->parts == group.parts; });
    });
    std::vector<group_update> updates;
    for (const worker_pointer& each : workers) {
      if (each->held == version) continue;
      const auto fits = [&](const worker_group& group) { return group.parts == each->parts; };
      auto group = std::find_if(groups_.begin(), groups_.end(), fits);
      if (group == groups_.end()) group = groups_.insert(group, {each->parts});
      auto update = std::find_if(updates.begin(), updates.end(),
                                 [&](const group_update& one) { return one.group == &*group; });
      if (update == updates.end()) update = updates.emplace(update, *group, keeps_bases_);
      const bool is_at_base = each->held && each->held == group->base_version;
      (is_at_base ? update->at_base : update->behind).push_back(each);
    }
    return updates;
  }

  /// The result is rank 0's alone.
  publish_result update(const collective_call& coll, std::int64_t version) {
    if (!delivery_) return make_buckets(coll, {}), publish_result{};
    worker_server& server = server_for(coll.call());
    auto held = server.lock();
    const std::vector<worker_pointer> workers = server.workers();
    std::vector<group_update> updates = plan_updates(workers, version);
    held.unlock();
    std::vector<worker_pointer> recipients;
    for (const group_update& each : updates) {
      each.group->base_version.reset();
      recipients.insert(recipients.end(), each.behind.begin(), each.behind.end());
      recipients.insert(recipients.end(), each.at_base.begin(), each.at_base.end());
    }
    delivery_->begin(recipients, version);
    // The digests of a group that takes every tensor are free, and only without one are others
    // made.
    sent_version sent{{whole_parts(sources_)}, {}};
    sent.digests.resize(sent.group.parts.size());
    const auto full = std::find_if(updates.begin(), updates.end(), [&](const group_update& each) {
      return covers(each.group->parts, sent.group.parts);
    });
    make_buckets(coll, updates, last_sent_ || full != updates.end() ? nullptr : &sent);
    if (full != updates.end()) sent = {{full->group->parts}, full->digests};
    if (!last_sent_) last_sent_ = std::move(sent);
    for (const group_update& each : updates) {
      if (keeps_bases_) each.group->base_version = version;
      delivery_->commit(each.behind, each.digests);
      delivery_->commit(each.at_base, each.digests);
    }
    delivery_->finish();
    publish_result result{.updated = {}, .lost = {}, .bytes = delivery_->bytes_sent};
    held.lock();
    for (const worker_pointer& each : workers) {
      if (each->loss)
        result.lost.push_back({rollout_event_kind::lost, each->id, {}, {}, *each->loss});
      if (!each->loss) result.updated.push_back(each->id);
    }
    return result;
  }

  static publish_result share_result(const collective_call& coll, const publish_result& own) {
    body_writer written;
    written.add(own.bytes).add(std::ssize(own.updated));
    for (const std::int64_t id : own.updated) written.add(id);
    for (const rollout_event& each : own.lost) written.add(each.worker).add(each.reason);
    const std::string bytes = coll.share_text(written)[0];
    body_reader body(bytes);
    publish_result result{.updated = {}, .lost = {}, .bytes = body.number()};
    for (std::int64_t left = body.number(); left > 0; --left)
      result.updated.push_back(body.number());
    while (!body.at_end())
      result.lost.push_back({rollout_event_kind::lost, body.number(), {}, {}, text(body.bytes())});
    return result;
  }

  std::shared_ptr<update_kernels> kernels_;
  communicator& comm_;
  list_refresher refresh_;
  bool keeps_bases_;
  source_tensors sources_;
  std::int64_t bucket_bytes_;
  source_gatherer gatherer_;
  std::optional<std::int64_t> last_version_;
  int exceptions_ = std::uncaught_exceptions();
  fork_guard process_;
  // Only on rank 0.
  std::list<worker_group> groups_;
  std::optional<sent_version> last_sent_;
  std::unique_ptr<bucket_delivery> delivery_;
};

LOCKSTEP_LAZY_DEFINITION
std::unique_ptr<pool_interface> make_worker_pool(const call_info& call,
                                                 const std::shared_ptr<update_kernels>& kernels,
                                                 communicator& comm, const named_tensors& weights,
                                                 const worker_pool_options& options) {
  return run_collective(call, comm, [&](const collective_call& coll) {
    const std::int64_t bytes = require_at_least(
        call, "bucket_bytes",
        options.bucket_bytes.value_or(kernels->is_on_host() ? 2 << 20 : largest_update_bucket), 1);
    if (bytes > largest_update_bucket)
      call.refuse("bucket_bytes", text(bytes), text("give at most ", largest_update_bucket));
    const std::vector<listed_tensor> own = list_tensors(
        call, "weights", weights, kernels->context().space, use::read, kernels->probe());
    coll.begin(call_terms{.place = place_rule::any_line,
                          .settings = {setting{"bucket_bytes", bytes},
                                       setting{"on a device", kernels->is_on_host() ? 0 : 1}}});
    return std::make_unique<basic_pool_state<>>(coll, kernels, comm, own, list_refresher(weights),
                                                options, padded_bytes(bytes));
  });
}

}  // namespace lockstep::detail
