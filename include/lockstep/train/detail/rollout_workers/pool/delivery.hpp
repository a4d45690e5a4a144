// Carries an update's buckets from rank 0 to workers: by shared memory, in frames or over NCCL.
// Every wait for a worker has a deadline, and whatever goes wrong loses only that worker.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/transport/shm/segment.hpp"
#include "lockstep/train/detail/rollout_workers/nccl_pair.hpp"
#include "lockstep/train/detail/rollout_workers/pool/server.hpp"

namespace lockstep::detail {

using worker_span = std::span<const worker_pointer>;

LOCKSTEP_LAZY
class basic_bucket_delivery {
 public:
  basic_bucket_delivery(const call_info& call, const tcp_config& config,
                        const source_tensors& sources, update_kernels& kernels,
                        std::int64_t bucket_bytes, double timeout,
                        std::function<void()> while_waiting)
      : kernels_(kernels),
        bucket_bytes_(bucket_bytes),
        timeout_(timeout),
        while_waiting_(std::move(while_waiting)),
        file_(shm_segment::make_file_of(call, to_size(ring_buckets * bucket_bytes))),
        ring_(map_shared(call, to_size(ring_buckets * bucket_bytes), file_.get())),
        server_(new worker_server(call, config, sources, file_, bucket_bytes)) {
    loop_.start(call, server_);
  }

  [[nodiscard]] worker_server& server() const noexcept { return *server_; }

  /// Calls the user's `while_waiting`, without the lock.
  void poll_user() const {
    if (while_waiting_) while_waiting_();
  }

  /// Returns once each worker has come for the update, or is lost.
  void begin(worker_span workers, std::int64_t version) {
    recipients_.assign(workers.begin(), workers.end());
    version_ = version;
    bytes_sent = 0;
    auto held = server_->lock();
    for (const worker_pointer& each : workers) {
      each->ready.reset();
      server_->tell(*each, tagged(rollout_tag::begin).add(version));
    }
    held.unlock();
    await(workers, "come for", [](const joined_worker& each) { return each.ready.has_value(); });
    held.lock();
    for (const worker_pointer& each : workers) {
      // NCCL refuses two ranks on one GPU.
      each->uses_nccl =
          nccl.attach != nullptr && !each->loss && !each->ready->empty() && each->ready != nccl.gpu;
    }
  }

  /// Room for a bucket in the executor's memory. The one before it stays valid.
  std::byte* next_bucket(const call_info& call) {
    if (kernels_.is_on_host()) return next_in_ring();
    std::swap(on_device_[0], on_device_[1]);
    if (!on_device_[0]) on_device_[0] = kernels_.allocate(call, bucket_bytes_);
    return on_device_[0].get();
  }

  /// `bytes` are from `next_bucket`.
  void send(const call_info& call, worker_span workers, bucket_header header, region bytes) {
    std::byte* in_ring = kernels_.is_on_host() ? bytes.data : nullptr;
    for (const worker_pointer& each : workers) {
      if (each->uses_nccl) continue;
      if (in_ring == nullptr)
        kernels_.copy_and_wait(call, {in_ring = next_in_ring(), bytes.bytes}, bytes.data);
      const auto place = static_cast<int>((in_ring - ring()) / bucket_bytes_);
      header.carrier = each->shares_memory ? place : bucket_header::in_frame;
      if (!each->shares_memory) {
        await({&each, 1}, "take a bucket of",
              [&](const joined_worker& one) { return !server_->has_unsent(one); });
      }
      readers_[place].emplace_back(each, announce(*each, header, {in_ring, bytes.bytes}));
    }
    header.carrier = bucket_header::by_nccl;
    for (const worker_pointer& each : workers) {
      if (!each->uses_nccl) continue;
      kernels_.wait(call);
      if (announce(*each, header, bytes) > 0) send_by_nccl(each, bytes);
    }
  }

  void commit(worker_span workers, std::span<const std::uint64_t> digests) {
    body_writer body = tagged(rollout_tag::commit);
    for (const std::uint64_t each : digests) body.add(static_cast<std::int64_t>(each));
    const auto held = server_->lock();
    for (const worker_pointer& each : workers) server_->tell(*each, body);
    bytes_sent += std::ssize(workers) * std::ssize(std::string_view(body));
  }

  /// Returns once each worker has proved the version, or is lost.
  void finish() {
    await(recipients_, "prove", [&](const joined_worker& each) { return each.held == version_; });
    release();
  }

  /// After an exception. The workers would wait for the rest.
  void abandon(const std::string& reason) {
    {
      const auto held = server_->lock();
      for (const worker_pointer& each : recipients_) server_->lose(*each, reason);
    }
    release();
  }

  nccl_support nccl;
  std::int64_t bytes_sent = 0;  ///< Since `begin`.

 private:
  [[nodiscard]] std::byte* ring() const noexcept { return static_cast<std::byte*>(ring_.get()); }

  void release() {
    recipients_.clear();
    for (auto& readers : readers_) readers.clear();
    pairs_.remove_if([&](const auto& each) { return is_lost(*each.first); });
  }

  [[nodiscard]] bool is_lost(const joined_worker& worker) const {
    const auto held = server_->lock();
    return worker.loss.has_value();
  }

  /// Under the lock.
  void lose_for_delay(joined_worker& worker, const char* deed) {
    server_->lose(worker, text("it did not ", deed, " version ", version_, " within ", timeout_,
                               " s; if it is only slow, raise the pool's timeout"));
  }

  /// For each moment of a wait. The workers that are not waited for must not give up meanwhile.
  /// Those that have stalled too are lost now, or each would cost a timeout of its own.
  void tick() {
    poll_user();
    const auto held = server_->lock();
    for (const worker_pointer& each : recipients_) {
      if (!each->ready || each->held == version_) continue;
      const double silence = now() - each->heard_at;
      if (silence > timeout_) lose_for_delay(*each, "go on with");
      // With bytes always in flight, a stopped worker would seem to be cut off.
      if (silence < 4 * max_sleep && !server_->has_unsent(*each))
        server_->tell(*each, tagged(rollout_tag::waiting));
    }
  }

  /// Loses those of which `is_done` does not hold within the timeout.
  void await(worker_span workers, const char* deed,
             function_ref<bool(const joined_worker&)> is_done) {
    const auto is_over = [&](const worker_pointer& each) { return each->loss || is_done(*each); };
    const auto are_over = [&] { return std::all_of(workers.begin(), workers.end(), is_over); };
    for (const double deadline = now() + timeout_;; tick()) {
      auto held = server_->lock();
      if (server_->wait(held, deadline, are_over)) return;
      if (now() < deadline) continue;
      for (const worker_pointer& each : workers) {
        if (!is_over(each)) lose_for_delay(*each, deed);
      }
      return;
    }
  }

  std::byte* next_in_ring() {
    place_ = (place_ + 1) % ring_buckets;
    std::vector<worker_pointer> workers;
    for (const auto& each : readers_[place_]) workers.push_back(each.first);
    await(workers, "take a bucket of", [&](const joined_worker& worker) {
      return std::none_of(readers_[place_].begin(), readers_[place_].end(), [&](const auto& each) {
        return each.first.get() == &worker && worker.buckets_taken < each.second;
      });
    });
    readers_[place_].clear();
    return ring() + place_ * bucket_bytes_;
  }

  /// Returns the bucket's number for this worker, from 1; or 0 if that is lost.
  std::int64_t announce(joined_worker& worker, const bucket_header& header, region bytes) {
    body_writer body = tagged(rollout_tag::bucket).add_record(header);
    const std::int64_t total = std::ssize(std::string_view(body)) + bytes.bytes;
    if (header.carrier == bucket_header::in_frame)
      body.add(as_characters({bytes.data, to_size(bytes.bytes)}));
    const auto held = server_->lock();
    if (worker.loss) return 0;
    server_->tell(worker, body);
    bytes_sent += total;
    return ++worker.buckets_sent;
  }

  void send_by_nccl(const worker_pointer& worker, region bytes) {
    try {
      pair_with(worker).transfer({bytes.data, padded_bytes(bytes.bytes)});
      return;
    } catch (...) {
      const std::string reason = reason_of(std::current_exception());
      const auto held = server_->lock();
      server_->lose(*worker, text("version ", version_, " did not reach it over NCCL: ", reason));
    }
    // The abort frees the GPU for the next worker's communicator.
    pairs_.remove_if([&](const auto& each) { return each.first == worker; });
    if (interruption_) std::rethrow_exception(std::exchange(interruption_, nullptr));
  }

  nccl_pair& pair_with(const worker_pointer& worker) {
    for (const auto& each : pairs_) {
      if (each.first == worker) return *each.second;
    }
    const auto send_round = [this, worker](std::string_view body) {
      const auto held = server_->lock();
      if (worker->loss) throw connection_gone();
      server_->tell(*worker, body);
    };
    const auto receive_round = [this, worker](double seconds) -> std::optional<std::string> {
      auto held = server_->lock();
      server_->wait(held, now() + seconds,
                    [&] { return worker->loss || !worker->exchanges.empty(); });
      if (worker->loss) throw connection_gone();
      return take_first(worker->exchanges);
    };
    const auto while_waiting = [this, worker] {
      try {
        tick();
      } catch (...) {
        std::rethrow_exception(interruption_ = std::current_exception());
      }
      if (is_lost(*worker)) throw connection_gone();
    };
    auto made =
        std::make_unique<nccl_pair>(0, pair_channel{send_round, receive_round}, kernels_, nccl,
                                    communicator_options{timeout_, infinity, {}, while_waiting});
    return *pairs_.emplace_back(worker, std::move(made)).second;
  }

  update_kernels& kernels_;
  std::int64_t bucket_bytes_;
  double timeout_;
  std::function<void()> while_waiting_;
  descriptor file_;
  mapping ring_;
  worker_server* server_;
  event_loop_owner loop_;  // It owns `server_`.
  std::list<std::pair<worker_pointer, std::unique_ptr<nccl_pair>>> pairs_;
  std::exception_ptr interruption_;  // What `while_waiting_` threw within a pair's call.
  std::shared_ptr<std::byte> on_device_[2];
  // For each place in the ring: who was sent it, and as which of their buckets.
  std::vector<std::pair<worker_pointer, std::int64_t>> readers_[ring_buckets];
  std::int64_t place_ = 0;
  std::vector<worker_pointer> recipients_;  // Of the update in progress.
  std::int64_t version_ = 0;
};
using bucket_delivery = basic_bucket_delivery<>;

}  // namespace lockstep::detail
