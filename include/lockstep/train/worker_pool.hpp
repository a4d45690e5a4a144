// The trainers' side of rollout workers: weights and prompts go out, and rollouts come back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/train/detail/rollout_workers/types.hpp"
#include "lockstep/train/named_tensor.hpp"
#include "lockstep/train/rollout_event.hpp"

namespace lockstep {

struct worker_pool_options {
  rollout_address address = {};
  /// Seconds for which an update waits for a worker to come, or to take the next bucket. Then the
  /// worker is lost. Keep it well below the communicator's timeout.
  real timeout = 60;
  /// Sends only what has changed, where that is smaller. For this, rank 0 keeps a copy of what the
  /// workers hold, in their dtype and in the executor's memory.
  flag deltas = false;
  /// At most 32 MiB. By default 2 MiB on a CPU, and 32 MiB on a GPU.
  std::optional<integer> bucket_bytes = {};
  /// A float8 tensor's name, and that of its scales. By default they are NAME_scale or
  /// NAME_scale_inv. An empty second name says that the tensor needs none.
  std::vector<std::pair<std::string, std::string>> scales = {};
  /// Called about every 50 ms of a wait for workers. If it throws, the wait ends.
  std::function<void()> while_waiting = {};
};

struct publish_args {
  integer version;              ///< 0 or more, and never less than the last.
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

/// What became of one `publish`.
struct publish_result {
  std::vector<std::int64_t> updated;  ///< The workers that have the version, live or staged.
  std::vector<rollout_event> lost;    ///< Those lost during the call. `receive` reports them too.
  std::int64_t bytes = 0;             ///< What this call sent, to all workers together.
};

/// A worker that has joined.
struct worker_status {
  std::int64_t id = 0;
  std::optional<std::int64_t> version = {};  ///< Of its live weights, once their digest is right.
  std::optional<std::int64_t> staged = {};   ///< A later one that it holds, and will switch to.
  std::string transport = {};                ///< "shared memory", "TCP" or "NCCL".
};

/// The rollout workers, as the trainers see them. Workers come and go at any time, and nothing that
/// happens to one fails the trainers. See docs/guide/rollout-workers.md.
///
/// The constructor and `publish` are collectives. Rank 0 alone talks to the workers, so the other
/// calls are refused elsewhere. It serves one thread at a time. Its destructor tells the workers
/// that the trainers have ended.
class worker_pool {
 public:
  /// Rank 0 starts to listen, and waits for nobody. Each rank gives whole tensors or parts, which
  /// together cover each tensor; of equal parts, the lowest rank's is sent. The executor, the
  /// communicator and the weights' memory must outlive the pool, and stay where they are.
  template <executor Exec>
  worker_pool(Exec& exec, communicator& comm, const named_tensors& weights,
              const worker_pool_options& options, call_site site = call_site::here())
      : internals_(detail::make_worker_pool({"worker_pool", site}, detail::kernels_for(exec), comm,
                                            weights, options)) {}

  /// Sends the weights, as they are now, to the workers that have joined. It returns, with the same
  /// result on every rank, once each has proved them by their digest or is lost. The last version
  /// may be published again for workers that lack it, but is refused if the weights have changed.
  publish_result publish(const publish_args& args, call_site site = call_site::here()) {
    return internals_->publish({"worker_pool::publish", site}, args);
  }

  /// Queues a message, such as prompts, and does not wait. The worker gets it while it has the
  /// version that was last published. False if that worker is not there, or has no version yet.
  bool send(integer worker, std::span<const std::byte> message,
            call_site site = call_site::here()) {
    return internals_->send({"worker_pool::send", site}, worker, message);
  }

  /// The next `joined`, `message` or `lost` of any worker, or nothing at the timeout.
  [[nodiscard]] std::optional<rollout_event> receive(const receive_event_args& args = {},
                                                     call_site site = call_site::here()) {
    return internals_->receive({"worker_pool::receive", site}, args);
  }

  /// The workers that are there now, by ascending id.
  [[nodiscard]] std::vector<worker_status> workers(call_site site = call_site::here()) const {
    return internals_->workers({"worker_pool::workers", site});
  }

  /// Makes a worker `lost`, as when its rollouts are overdue. False if it is not there.
  bool drop(integer worker, std::string_view reason, call_site site = call_site::here()) {
    return internals_->drop({"worker_pool::drop", site}, worker, reason);
  }

 private:
  friend struct detail::access;

  std::unique_ptr<detail::pool_interface> internals_;
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/train/detail/rollout_workers/pool/impl.hpp"
#endif
