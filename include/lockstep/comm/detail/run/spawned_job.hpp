// What `run_threads` and `run_processes` share: a job whose ranks this process starts on one
// shared-memory segment, and the choice of the error that ends it.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <iostream>
#include <memory>
#include <vector>

#include "lockstep/comm/detail/run/outcome.hpp"
#include "lockstep/comm/detail/transport/shm/transport.hpp"
#include "lockstep/core/detail/local_ranks.hpp"
#include "lockstep/launch/detail/parsing.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
void flush_output() noexcept {
  std::cout.flush();
  std::clog.flush();
  static_cast<void>(std::fflush(nullptr));
}

/// The parent's destructors and exit handlers are not a forked child's to run.
LOCKSTEP_LAZY
[[noreturn]] void exit_child(int status) noexcept {
  flush_output();
  ::_exit(status);
}

LOCKSTEP_LAZY
class basic_spawned_job {
 public:
  basic_spawned_job(const call_info& call, std::int64_t ranks, const communicator_options& options)
      : size(require_rank_count(call, ranks)),
        limits(call, options),
        segment(std::make_shared<const shm_segment>(call, size)),
        outcomes(to_size(size)) {}

  /// Runs a rank on the calling thread, whose executors then share the cores with the other ranks.
  [[nodiscard]] std::exception_ptr run(int rank, rank_body_ref body) const noexcept {
    ranks_started_here = size;
    try {
      const fork_guard process;
      std::exception_ptr thrown =
          run_rank(make_communicator(shm_transport(segment, rank), limits), body);
      if (process.is_inherited()) end_forked_child(rank, thrown);
      return thrown;
    } catch (...) {
      segment->report_for(rank, "it ran out of memory");
      return std::current_exception();
    }
  }

  /// Throws the outcome of the rank that failed first. If that rank caught its error, another
  /// rank's own error says more than a `peer_failure` does.
  void throw_first_cause() const {
    const int reporter = segment->first_reporter();
    if (reporter >= 0 && outcomes[to_size(reporter)])
      std::rethrow_exception(outcomes[to_size(reporter)]);
    std::exception_ptr first_peer_failure;
    for (const std::exception_ptr& thrown : outcomes) {
      try {
        if (thrown) std::rethrow_exception(thrown);
      } catch (const peer_failure&) {
        if (!first_peer_failure) first_peer_failure = thrown;
      }
    }
    if (first_peer_failure) std::rethrow_exception(first_peer_failure);
  }

  int size;
  timeouts limits;
  std::shared_ptr<const shm_segment> segment;
  std::vector<std::exception_ptr> outcomes;  ///< By rank. Null for one that ended well.

 private:
  /// A child that the body forked has left the body too. Its end is not the rank's.
  [[noreturn]] LOCKSTEP_COLD void end_forked_child(int rank,
                                                   const std::exception_ptr& thrown) const {
    if (thrown) {
      limits.warn(text("lockstep: a forked child of rank ", rank,
                       " threw: ", printable(reason_of(thrown), !is_users_exception(thrown))));
    }
    exit_child(thrown ? 1 : 0);
  }

  static int require_rank_count(const call_info& call, std::int64_t ranks) {
    if (ranks < 1 || ranks > most_local_ranks) {
      call.refuse("ranks", text(ranks), text("give 1 to ", most_local_ranks));
    }
    return static_cast<int>(ranks);
  }
};
using spawned_job = basic_spawned_job<>;

}  // namespace lockstep::detail
