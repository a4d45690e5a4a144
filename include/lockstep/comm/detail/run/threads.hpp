// The definition of `run_threads`: one thread for each rank.
#pragma once

#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

#include "lockstep/comm/detail/run/spawned_job.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_DEFINITION
void run_on_threads(const call_info& call, std::int64_t ranks, rank_body_ref body,
                    const communicator_options& options) {
  spawned_job job(call, ranks, options);
  std::vector<std::thread> threads(job.outcomes.size());
  for (int rank = 0; rank < job.size; ++rank) {
    std::exception_ptr& outcome = job.outcomes[to_size(rank)];
    try {
      // Not `start_thread`: a rank runs the program's code, so it keeps the caller's signal mask.
      threads[to_size(rank)] = std::thread([&, rank] { outcome = job.run(rank, body); });
    } catch (const std::exception& cause) {
      outcome = std::make_exception_ptr(call.make<launch_error>(
          text("cannot start a thread for rank ", rank, ": ", cause.what(), "; use fewer ranks")));
      job.segment->report_for(rank, "its thread could not be started");
      break;
    }
  }
  for (std::thread& thread : threads) {
    if (thread.joinable()) thread.join();
  }
  job.throw_first_cause();
}

}  // namespace lockstep::detail
