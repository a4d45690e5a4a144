// What the trainers and their rollout workers share: their address, and the events that they get.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/core/scalar.hpp"

namespace lockstep {

/// Where the trainers wait for workers. Both sides give the same.
struct rollout_address {
  /// Tells these trainers from others. It is not empty, and stays the same when they restart.
  std::string job = {};
  /// The machine of the trainers' rank 0, and a free port there. With neither, no port is opened,
  /// and only this user's processes on this machine can join.
  std::string host = {};
  std::optional<integer> port = {};
};

/// The most bytes in one message, either way.
inline constexpr std::int64_t largest_rollout_message = std::int64_t{32} << 20;

/// What has happened.
enum class rollout_event_kind : std::uint8_t {
  joined,          ///< The worker has joined, and has no version yet.
  updated,         ///< On a worker: its weights now have `version`.
  message,         ///< From the worker to the trainers, or from them to this worker.
  lost,            ///< The worker has died, left, stalled or been refused. It may join again.
  trainers_ended,  ///< On a worker: the trainers have finished.
  trainers_lost,   ///< On a worker: they have failed, died or been cut off.
};

/// What the `receive` of a `worker_pool` or a `rollout_worker` returns.
struct rollout_event {
  rollout_event_kind kind = rollout_event_kind::message;
  std::int64_t worker = 0;  ///< Its id.
  /// Of `updated`, and of the weights that made a worker's message.
  std::optional<std::int64_t> version = {};
  std::vector<std::byte> message = {};
  std::string reason = {};  ///< Of a loss.
};

struct receive_event_args {
  /// Seconds to wait for an event; 0 polls. By default it waits for as long as it takes.
  std::optional<real> timeout = {};
};

}  // namespace lockstep
