// What the `run` functions share: running one rank, and choosing the error that ends a job.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/comm/detail/transport/shm/transport.hpp"
#include "lockstep/comm/rank_body.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/launch/detail/parsing.hpp"

namespace lockstep {

namespace detail {

using rank_function = std::function<void(communicator&)>;

LOCKSTEP_LAZY
int require_rank_count(const call_info& call, std::int64_t ranks) {
  if (ranks < 1 || ranks > most_local_ranks) {
    call.refuse("ranks", text(ranks), text("give 1 to ", most_local_ranks));
  }
  return static_cast<int>(ranks);
}

/// What `body` threw, else its abort or an error that it never heard, else null. The other ranks
/// learn of either at once.
LOCKSTEP_LAZY
std::exception_ptr run_rank(communicator comm, const rank_function& body) {
  const group_handle& handle = access::internals(comm);
  try {
    body(comm);
  } catch (...) {
    if (handle.get() != nullptr) handle.get()->fail();
    return std::current_exception();
  }
  return handle.get() != nullptr ? as_checked(handle.get())->job().aborted() : nullptr;
}

/// Runs a rank on the calling thread, whose executors then share the cores with the other ranks.
LOCKSTEP_LAZY
std::exception_ptr run_started_rank(const std::shared_ptr<const shm_segment>& shared, int rank,
                                    const timeouts& limits, const rank_function& body) noexcept {
  ranks_started_here = shared->size();
  try {
    return run_rank(access::make<communicator>(
                        std::make_unique<checked_group>(shm_transport(shared, rank), limits)),
                    body);
  } catch (...) {
    shared->blame(rank, "it ran out of memory");
    return std::current_exception();
  }
}

LOCKSTEP_LAZY
bool is_peer_failure(const std::exception_ptr& thrown) noexcept {
  try {
    std::rethrow_exception(thrown);
  } catch (const peer_failure&) {
    return true;
  } catch (...) {
    return false;
  }
}

/// Throws the outcome of the rank that failed first. If that rank dealt with its own error, another
/// rank's own error is more telling than its echo of a peer's.
LOCKSTEP_LAZY
void throw_first_cause(const shm_segment& shared, const std::vector<std::exception_ptr>& outcomes) {
  const int reporter = shared.first_reporter();
  if (reporter >= 0 && outcomes[to_size(reporter)])
    std::rethrow_exception(outcomes[to_size(reporter)]);
  for (const std::exception_ptr& thrown : outcomes) {
    if (thrown && !is_peer_failure(thrown)) std::rethrow_exception(thrown);
  }
  for (const std::exception_ptr& thrown : outcomes) {
    if (thrown) std::rethrow_exception(thrown);
  }
}

}  // namespace detail
}  // namespace lockstep
