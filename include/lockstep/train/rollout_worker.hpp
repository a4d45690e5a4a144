// A rollout worker: it takes weights and prompts from the trainers, and sends rollouts back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "lockstep/comm/options.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/train/detail/rollout_workers/types.hpp"
#include "lockstep/train/named_tensor.hpp"
#include "lockstep/train/rollout_event.hpp"

namespace lockstep {

struct rollout_worker_options {
  rollout_address address = {};
  integer id;  ///< 0 or more, and no other worker's. One that comes back may take its old id.
  /// Takes each update into a second copy of the weights, on a thread of its own. The worker can
  /// then generate meanwhile, and `receive` only switches.
  flag staged = false;
  /// It may lack some of the trainers' tensors, as a pipeline stage does.
  flag partial = false;
  /// Without it, host memory takes the trainers' connection even on their own machine.
  flag shared_memory = true;
  /// The timeout is for trainers that cannot be reached, or that stall within an update. Trainers
  /// that only have nothing to say are waited for without end.
  communicator_options waits = {};
};

struct send_rollout_args {
  /// That of the weights which made the message, if an update has come since.
  std::optional<integer> version = {};
};

/// One process's weights, kept up to date by a `worker_pool`. See docs/guide/rollout-workers.md.
///
/// It joins in the background, and again when the trainers restart or `receive` has returned its
/// own loss. The weights change only inside `receive`. It serves one thread at a time.
class rollout_worker {
 public:
  /// Waits for nobody. `weights` are whole tensors or parts. Their ties may differ from the
  /// trainers', and so may their dtype among f32, bf16 and f16. The executor and the weights'
  /// memory must outlive the worker, and stay where they are.
  template <executor Exec>
  rollout_worker(Exec& exec, const named_tensors& weights, const rollout_worker_options& options,
                 call_site site = call_site::here())
      : internals_(detail::make_rollout_worker({"rollout_worker", site}, detail::kernels_for(exec),
                                               weights, options)) {}

  /// The next event, in the order in which the trainers caused them, or nothing at the timeout. An
  /// update that has begun is finished first. A `lost` may be of this worker or of another.
  ///
  /// Throws `shape_error`, naming the tensors, if the weights do not fit the trainers';
  /// `launch_error` for another job's port or token; and `timeout_error` if it has found no
  /// trainers within the timeout of `waits`.
  [[nodiscard]] std::optional<rollout_event> receive(const receive_event_args& args = {},
                                                     call_site site = call_site::here()) {
    return internals_->receive({"rollout_worker::receive", site}, args);
  }

  /// Queues a message, such as a rollout, with the weights' version, and does not wait. False if
  /// this worker or the trainers are gone, which `receive` explains. Refused before any version.
  bool send(std::span<const std::byte> message, const send_rollout_args& args = {},
            call_site site = call_site::here()) {
    return internals_->send({"rollout_worker::send", site}, message, args);
  }

  /// That of the live weights. There is none before the first `updated`, nor from the loss of this
  /// worker, or the trainers' end or loss, until the next. Do not generate without one.
  [[nodiscard]] std::optional<std::int64_t> version() const noexcept {
    return internals_->version();
  }

  /// Whether the live weights still have their version's digest, as after an offload. If not, the
  /// worker is lost and joins again.
  bool verify(call_site site = call_site::here()) {
    return internals_->verify({"rollout_worker::verify", site});
  }

 private:
  friend struct detail::access;

  std::unique_ptr<detail::worker_interface> internals_;
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/train/detail/rollout_workers/worker/impl.hpp"
#endif
