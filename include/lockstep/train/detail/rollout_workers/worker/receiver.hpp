// Takes one update from its `begin` to its `commit`, into the live weights or a staged copy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/train/detail/rollout_workers/nccl_pair.hpp"
#include "lockstep/train/detail/rollout_workers/worker/client.hpp"
#include "lockstep/train/detail/rollout_workers/worker/targets.hpp"

namespace lockstep::detail {

/// One thread uses it, without the lock.
LOCKSTEP_LAZY
class basic_update_receiver {
 public:
  /// `while_waiting` may throw.
  basic_update_receiver(worker_client& client, std::shared_ptr<update_kernels> kernels,
                        double timeout, std::function<void()> while_waiting)
      : client_(client),
        kernels_(std::move(kernels)),
        timeout_(timeout),
        while_waiting_(std::move(while_waiting)) {}

  /// Returns each target's digest, if all are the trainers'. Otherwise the worker has left the
  /// session. It throws only what is no fault of the update: `while_waiting`'s or the executor's.
  std::optional<std::vector<std::uint64_t>> take(const call_info& call,
                                                 const session_pointer& session,
                                                 std::int64_t version,
                                                 const update_targets& targets) {
    if (session_ != session) pair_.reset();
    session_ = session;
    const auto leave = [&](const std::string& reason) {
      {
        const auto held = client_.lock();
        client_.leave(*session, reason);
      }
      pair_.reset();
    };
    try {
      std::vector<std::uint64_t> expected;
      const std::vector<std::uint64_t> found = take_buckets(call, targets, expected);
      const std::string difference = describe_difference(targets, found, expected, version);
      if (difference.empty()) return expected;
      leave(difference);
    } catch (const bad_frame& violation) {
      leave(text("the trainers ", violation.what()));
    } catch (const update_failure& failure) {
      leave(text("it gave up version ", version, ": ", failure.what()));
    } catch (const connection_gone&) {
      pair_.reset();
    } catch (...) {
      leave(text("it gave up version ", version, ": ", reason_of(std::current_exception())));
      throw;
    }
    return std::nullopt;
  }

  nccl_support nccl;  ///< Under the lock.

 private:
  struct update_failure : std::runtime_error {
    using runtime_error::runtime_error;
  };

  void tell(std::string_view body) {
    const auto held = client_.lock();
    if (!client_.tell(*session_, body)) throw connection_gone();
  }

  /// The next of a queue of the session's, if it comes within `seconds` or `max_sleep`.
  std::optional<std::string> poll(std::deque<std::string>& queue, double seconds) {
    auto held = client_.lock();
    client_.wait(held, now() + seconds, [&] { return !session_->is_open || !queue.empty(); });
    if (!session_->is_open) throw connection_gone();
    return take_first(queue);
  }

  std::string next_frame() {
    for (const double began = now();;) {
      if (std::optional<std::string> frame = poll(session_->frames, infinity))
        return *std::move(frame);
      if (while_waiting_) while_waiting_();
      tell(tagged(rollout_tag::waiting));
      const auto held = client_.lock();
      if (now() > greater(began, session_->heard_at) + timeout_)
        throw update_failure(text("the trainers sent nothing for ", timeout_, " s"));
    }
  }

  std::vector<std::uint64_t> take_buckets(const call_info& call, const update_targets& targets,
                                          std::vector<std::uint64_t>& expected) {
    bucket_writer writer(targets, session_->numbers);
    auto held = client_.lock();
    const nccl_support support = nccl;
    held.unlock();
    tell(tagged(rollout_tag::ready).add(support.gpu));
    while (true) {
      const std::string frame = next_frame();
      body_reader body(frame);
      if (static_cast<rollout_tag>(body.number()) == rollout_tag::bucket) {
        take_bucket(call, writer, body, support);
        tell(tagged(rollout_tag::taken));
        continue;
      }
      std::vector<std::uint64_t> sent;
      while (!body.at_end()) sent.push_back(static_cast<std::uint64_t>(body.number()));
      for (const std::size_t part : session_->numbers) {
        if (part >= sent.size()) reject_frame("too few digests");
        expected.push_back(sent[part]);
      }
      return writer.digests;
    }
  }

  void take_bucket(const call_info& call, bucket_writer& writer, body_reader& body,
                   const nccl_support& support) {
    const bucket_header header = bucket_header::read(body, writer.lengths);
    const std::int64_t whole = writer.bytes_of_bucket(header, session_->bucket_bytes);
    const std::int64_t bytes = header.changes < 0 ? whole : header.changes * change_bytes;
    if (bytes > whole) reject_frame("too many changes");
    std::byte* sent = nullptr;
    if (header.carrier == bucket_header::by_nccl) {
      receive_by_nccl(support, {sent = buffer(call, 0), padded_bytes(bytes)});
    } else if (header.carrier == bucket_header::in_frame) {
      const std::string_view carried = body.bytes();
      if (std::ssize(carried) != bytes) reject_frame("a bucket of another length");
      kernels_->copy_and_wait(call, {sent = buffer(call, 0), bytes},
                              reinterpret_cast<const std::byte*>(carried.data()));
    } else {
      if (!session_->ring) reject_frame("a bucket in memory that is not shared");
      std::byte* const shared =
          static_cast<std::byte*>(session_->ring.get()) + header.carrier * session_->bucket_bytes;
      sent = kernels_->is_on_host() ? shared : buffer(call, 0);
      if (sent != shared) kernels_->copy_and_wait(call, {sent, bytes}, shared);
    }
    if (header.changes < 0) return writer.write(call, *kernels_, header, sent);
    std::byte* const bucket = buffer(call, 1);
    writer.read(call, *kernels_, header, bucket);
    kernels_->apply_changes(call, {bucket, whole}, sent, header.changes);
    writer.write(call, *kernels_, header, bucket);
  }

  std::byte* buffer(const call_info& call, int which) {
    if (std::exchange(buffer_bytes_, session_->bucket_bytes) != session_->bucket_bytes)
      buffers_[0] = buffers_[1] = nullptr;
    if (!buffers_[which]) buffers_[which] = kernels_->allocate(call, buffer_bytes_);
    return buffers_[which].get();
  }

  void receive_by_nccl(const nccl_support& support, region bytes) {
    if (support.attach == nullptr) reject_frame("a bucket by NCCL, which this worker lacks");
    const auto while_waiting = [this] {
      try {
        if (while_waiting_) while_waiting_();
      } catch (...) {
        std::rethrow_exception(interruption_ = std::current_exception());
      }
      const auto held = client_.lock();
      if (!session_->is_open) throw connection_gone();
    };
    const pair_channel channel{
        [this](std::string_view round) { tell(round); },
        [this](double seconds) { return poll(session_->exchanges, seconds); }};
    kernels_->wait({"rollout_worker::receive", nowhere});
    try {
      if (!pair_) {
        pair_.emplace(1, channel, *kernels_, support,
                      communicator_options{timeout_, infinity, {}, while_waiting});
      }
      pair_->transfer(bytes);
    } catch (...) {
      if (interruption_) std::rethrow_exception(std::exchange(interruption_, nullptr));
      throw update_failure(reason_of(std::current_exception()));
    }
  }

  worker_client& client_;
  std::shared_ptr<update_kernels> kernels_;
  double timeout_;
  std::function<void()> while_waiting_;
  std::exception_ptr interruption_;  // What that threw within the pair's call.
  session_pointer session_;
  std::shared_ptr<std::byte> buffers_[2];  // For what is sent, and for the bucket that it changes.
  std::int64_t buffer_bytes_ = 0;
  std::optional<nccl_pair> pair_;
};
using update_receiver = basic_update_receiver<>;

}  // namespace lockstep::detail
