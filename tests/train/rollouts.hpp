// What the tests of rollout workers share. Both sides may be in one process.
#pragma once

#include <unistd.h>

#include <atomic>
#include <future>
#include <lockstep/core/detail/clock.hpp>
#include <lockstep/train/rollout_worker.hpp>
#include <lockstep/train/worker_pool.hpp>

#include "support/arrays.hpp"

using event_kind = ls::rollout_event_kind;
using ids = std::vector<int64_t>;

/// On this machine, and no other test's.
inline ls::rollout_address new_address() {
  static std::atomic<int> count = 0;
  return {ls::detail::text("test-", ::getpid(), "-", ls::detail::steady_seconds(), "-", ++count)};
}

/// The next event of either side, which must be of that kind.
template <class Side>
ls::rollout_event await(Side& side, event_kind kind) {
  std::optional<ls::rollout_event> event = side.receive({.timeout = 60});
  EXPECT(event.has_value());
  if (event->kind == kind) return *std::move(event);
  throw std::logic_error(ls::detail::text("event ", static_cast<int>(event->kind), " came, not ",
                                          static_cast<int>(kind), ": ", event->reason));
}

inline void join(ls::worker_pool& pool, ls::rollout_worker& worker) {
  EXPECT(await(worker, event_kind::joined).worker == await(pool, event_kind::joined).worker);
}

/// Publishes, while each of `workers` waits for the update on a thread.
inline ls::publish_result publish_to(ls::worker_pool& pool, int64_t version,
                                     const std::vector<ls::rollout_worker*>& workers) {
  std::vector<std::future<void>> waits;
  waits.reserve(workers.size());
  for (ls::rollout_worker* each : workers) {
    waits.push_back(std::async(std::launch::async, [=] {
      EXPECT(await(*each, event_kind::updated).version == version && each->version() == version);
    }));
  }
  ls::publish_result result = pool.publish({.version = version, .label = "publish"});
  for (std::future<void>& each : waits) each.get();
  return result;
}

inline std::span<const std::byte> bytes_of_text(std::string_view words) {
  return std::as_bytes(std::span(words));
}

inline std::string text_of(const ls::rollout_event& event) {
  return {reinterpret_cast<const char*>(event.message.data()), event.message.size()};
}

inline bool says(std::string_view reason, std::string_view part) {
  return reason.find(part) != std::string_view::npos;
}
