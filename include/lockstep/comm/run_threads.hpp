#pragma once

#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "lockstep/comm/detail/run/outcome.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_LAZY
void run_on_threads(const call_info& call, std::int64_t ranks, const rank_function& body,
                    const communicator_options& options) {
  const int size = require_rank_count(call, ranks);
  const timeouts limits(call, options);
  const auto shared = std::make_shared<const shm_segment>(call, size);
  std::vector<std::exception_ptr> outcomes(to_size(size));
  std::vector<std::thread> threads;
  threads.reserve(outcomes.size());
  for (int rank = 0; rank < size; ++rank) {
    std::exception_ptr& outcome = outcomes[to_size(rank)];
    try {
      threads.emplace_back([&, rank] { outcome = run_started_rank(shared, rank, limits, body); });
    } catch (const std::exception& cause) {
      outcome = std::make_exception_ptr(call.make<launch_error>(
          text("cannot start a thread for rank ", rank, ": ", cause.what(), "; use fewer ranks")));
      shared->blame(rank, "its thread could not be started");
      break;
    }
  }
  for (std::thread& thread : threads) thread.join();
  throw_first_cause(*shared, outcomes);
}

}  // namespace detail

/// Runs `body` as `ranks` ranks, one thread each, and returns when all have ended.
///
/// If a rank throws or aborts, the others' collectives throw `peer_failure`, and this call throws
/// the first cause itself. Errors that every rank catches are not thrown again.
template <rank_body Body>
void run_threads(integer ranks, Body&& body, const communicator_options& options = {},
                 call_site site = call_site::here()) {
  detail::run_on_threads({"run_threads", site}, ranks, std::ref(body), options);
}

}  // namespace lockstep
